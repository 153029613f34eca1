"""Unigram models and SentencePiece's normalizer give the ids of `tokenizers`."""

import base64
import json
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers import decoders as dec
from tokenizers import models as mod
from tokenizers import pre_tokenizers as pre

from support.tokenizer_checks import TEXTS
from support.tokenizer_families import BYTE_TOKENS, template
from support.tokenizer_texts import STABLE_CHARACTERS


def random_unigram(rng, byte_fallback=False):
    """Its scores are floats, as SentencePiece's are, so that many spellings tie."""
    words = sorted({"".join(rng.choices("aab▁é", k=rng.randint(1, 4))) for _ in range(60)})
    words += ["xy", *(BYTE_TOKENS[:0xF0] if byte_fallback else [])]
    scores = [(word, -rng.randrange(1 << 23, 1 << 24) / (1 << 20)) for word in words]
    tokenizer = Tokenizer(mod.Unigram([("<unk>", 0), ("</s>", 0), *scores], 0, byte_fallback))
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre.Metaspace(), dec.Metaspace()
    tokenizer.post_processor = template(tokenizer, "$A </s>")
    return tokenizer


@pytest.mark.parametrize("seed", range(4))
def test_random_vocabularies(check, tmp_path, seed):
    rng, path = random.Random(seed), str(tmp_path / "tokenizer.json")
    random_unigram(rng, byte_fallback=seed % 2 == 1).save(path)
    parts = [*"aaaaab éxy日🦙", "<unk>", "aaaaaaa"]
    texts = ["".join(rng.choices(parts, k=rng.randint(0, 30))) for _ in range(300)]
    check.assert_same_ids(tmp_path, Tokenizer.from_file(path), texts)


def test_an_encoder_and_its_decoder_each_get_a_whole_text(check, tmp_path):
    reference = random_unigram(random.Random(0))
    reference.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"is_encoder_decoder": true}')
    requests = [{"prompt": prompt, "reply": "ab a", "eos": 1} for prompt in ("ba", "ba</s>")]
    for answer in check.ask(tmp_path, requests):
        assert answer["prompt"] == reference.encode("ba").ids
        assert answer["reply"] == reference.encode("ab a").ids
        assert answer["text"] == reference.decode(answer["reply"])


def download(model):
    hf_hub_download(model, "tokenizer_config.json")
    return Path(hf_hub_download(model, "tokenizer.json"))


@pytest.mark.real_models
@pytest.mark.parametrize("model", ["google-t5/t5-small", "google/flan-t5-small"])
def test_published_tokenizer(check, model):
    path, rng = download(model), random.Random(3)
    marked = [
        character + rng.choice(["", "", "\u0301", "\u200d"]) for character in STABLE_CHARACTERS
    ]
    texts = ["".join(marked[start : start + 50]) for start in range(0, len(marked), 50)]
    texts += ["The <extra_id_0> walks in<extra_id_99>park", "." * 41, "0" * 23]
    check.assert_same_ids(path.parent, Tokenizer.from_file(str(path)), TEXTS + texts)


@pytest.mark.real_models
def test_a_damaged_table_is_refused_or_read_within_its_bounds(check, tmp_path):
    description, rng = json.loads(download("google-t5/t5-small").read_text()), random.Random(4)
    table = bytearray(base64.b64decode(description["normalizer"]["precompiled_charsmap"]))
    for _ in range(20_000):
        table[rng.randrange(8, int.from_bytes(table[:4], "little"))] = rng.randrange(256)
    description["model"]["vocab"][200:] = []
    for kept, status in ((table, 0), (table[:1000], 2)):
        description["normalizer"]["precompiled_charsmap"] = base64.b64encode(kept).decode()
        (tmp_path / "tokenizer.json").write_text(json.dumps(description))
        check.tokenize(tmp_path, TEXTS, status=status)
