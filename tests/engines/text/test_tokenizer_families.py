"""Every model family gives the ids and the text that `tokenizers` gives."""

import json
import os
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models
from tokenizers.implementations import BertWordPieceTokenizer
from transformers import GPT2Tokenizer

from support.real_data import DATA, needs_data
from support.tokenizer_checks import TEXTS
from support.tokenizer_families import FAMILIES
from support.tokenizer_texts import PROSE, STABLE_CHARACTERS

DATA_TOKENIZERS = ["gpt2", "phi-3-mini", "smollm2-135m-instruct"]
GENERATORS = [name for name in FAMILIES if not name.startswith(("bert", "words"))]


@pytest.mark.parametrize("family", FAMILIES)
def test_trained_family(check, trained, family):
    check.assert_same_ids(*trained(family))
    check.assert_same_decoding(*trained(family))


@pytest.mark.parametrize("family", ["smollm2", "qwen", "bert-uncased", "words"])
def test_every_long_established_character(check, trained, family):
    words = [f"a{character}a" for character in STABLE_CHARACTERS if not character.isalpha()]
    words += STABLE_CHARACTERS
    texts = [" ".join(words[start : start + 50]) for start in range(0, len(words), 50)]
    check.assert_same_ids(*trained(family), texts)


def test_one_very_long_word(check, trained):
    check.assert_same_ids(*trained("llama2-legacy"), [PROSE * 1000, "a" * 200_000])
    check.assert_same_ids(*trained("qwen"), ["a" + "\u0301\u0323\u0300" * 30_000])


@pytest.mark.parametrize("seed", range(3))
def test_long_words_under_merges_in_any_order(check, tmp_path, seed):
    rng, tokens = random.Random(seed), list("abc")
    merges = []
    while len(merges) < 60:
        pair = tuple(rng.choices(tokens[: 3 + len(merges) // 2], k=2))
        if pair not in merges:
            merges.append(pair)
            tokens.append("".join(pair))
    rng.shuffle(merges)
    # These pair up from the right, so the end of a run decides its start.
    run = [chr(0x4E00 + i) for i in range(2001)]
    merges += reversed(list(zip(run, run[1:], strict=False)))
    vocabulary = dict.fromkeys([*tokens, *run, *map("".join, merges)])
    reference = Tokenizer(models.BPE({token: id for id, token in enumerate(vocabulary)}, merges))
    reference.save(str(tmp_path / "tokenizer.json"))
    words = ["".join(rng.choices("aabc", k=n)) for n in (512, 513, 1025, 20_000)]
    words += [words[2] + "".join(run[:n]) + words[2] for n in (2000, 2001)]
    check.assert_same_ids(tmp_path, reference, words)


@pytest.mark.parametrize("family", GENERATORS)
def test_no_character_is_lost_or_doubled_between_prompt_and_reply(check, trained, family):
    folder, reference = trained(family)
    eos = max(id for id, token in reference.get_added_tokens_decoder().items() if token.special)
    pairs = [("Price: ", "12"), ("Price: ", "$12"), ("Price:", " 12"), ("Hel", "lo"), ("Hi", "")]
    answers = check.ask(folder, [{"prompt": p, "reply": r, "eos": eos} for p, r in pairs])
    for (prompt, reply), answer in zip(pairs, answers, strict=True):
        trailing = [reference.token_to_id("</s>")] if family == "roberta" else []
        assert answer["prompt"] + trailing == reference.encode(prompt).ids
        assert answer["reply"].index(eos) == len(answer["reply"]) - 1
        assert answer["text"] == reply


@pytest.mark.parametrize("family", [name for name in FAMILIES if name.startswith("llama")])
def test_a_prompt_has_one_bos(check, trained, family):
    folder, reference = trained(family)
    [bos] = reference.encode("").ids
    text = "<|begin_of_text|>" if family == "llama3" else "<s>"
    prompts = ["", "Hello", text, text + "Hello", text + " Hello"]
    for answer in check.ask(folder, [{"prompt": prompt} for prompt in prompts]):
        assert answer["prompt"][0] == bos and answer["prompt"].count(bos) == 1


def download(model, name):
    hf_hub_download(model, "tokenizer_config.json")
    return Path(hf_hub_download(model, name))


@pytest.mark.real_models
@pytest.mark.parametrize(
    "model",
    [
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_published_tokenizer(check, model):
    path = download(model, "tokenizer.json")
    reference = Tokenizer.from_file(str(path))
    reference.no_truncation()
    reference.no_padding()
    check.assert_same_ids(path.parent, reference)
    check.assert_same_decoding(path.parent, reference)


@pytest.mark.real_models
def test_published_vocab_txt(check):
    path = download("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "vocab.txt")
    reference = Tokenizer.from_str(BertWordPieceTokenizer(str(path)).to_str())
    check.assert_same_ids(path.parent, reference)
    check.assert_same_decoding(path.parent, reference)


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings_in(member)


def strings_of_file(path):
    content = path.read_bytes().decode()
    if path.suffix == ".json":
        return strings_in(json.loads(content))
    if path.suffix == ".jsonl":
        return strings_in([json.loads(line) for line in content.split("\n") if line.strip()])
    separators = {".tsv": "\n", ".txt": "\n\n", ".inp": "\n__ggml_vocab_test__\n"}
    return content.split(separators[path.suffix])


@pytest.fixture(scope="module")
def real_texts():
    suffixes = (".json", ".jsonl", ".tsv", ".txt", ".inp")
    paths = sorted(path for path in DATA.rglob("*") if path.suffix in suffixes)
    return list(dict.fromkeys(text for path in paths for text in strings_of_file(path)))


@needs_data
@pytest.mark.parametrize(("turn", "name"), list(enumerate([*DATA_TOKENIZERS, *FAMILIES])))
@pytest.mark.unsanitized
def test_real_text(check, trained, real_texts, turn, name):
    """The tokenizers share out the strings, unless TROUPE_ALL_TEXT gives all of them to each."""
    if not os.environ.get("TROUPE_ALL_TEXT"):
        real_texts = real_texts[turn :: len(DATA_TOKENIZERS) + len(FAMILIES)]
    if turn < len(DATA_TOKENIZERS):
        folder = DATA / "models" / name
        reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        folder, reference = trained(name)
    check.assert_same_ids(folder, reference, real_texts)


@needs_data
@pytest.mark.parametrize(("model", "vectors"), [("gpt2", "gpt-2"), ("phi-3-mini", "llama-spm")])
def test_llama_cpp_vectors(check, model, vectors):
    path = DATA / "tokenizer_vectors" / f"ggml-vocab-{vectors}.gguf.inp"
    expected = [list(map(int, row.split())) for row in path.with_suffix(".out").open()]
    assert check.ids(DATA / "models" / model, strings_of_file(path)[:-1]) == expected


def test_vocab_json_and_merges_txt(check, tmp_path, trained):
    trained("gpt2")[1].model.save(str(tmp_path))
    reference = GPT2Tokenizer.from_pretrained(tmp_path).backend_tokenizer
    texts = [text for text in TEXTS if "<|endoftext|>" not in text]
    check.assert_same_ids(tmp_path, reference, texts)
    merges = tmp_path / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    check.assert_same_ids(tmp_path, reference, texts)
    merges.write_text("#version: 0.2\n")
    assert "has no merges" in check.refusal(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "roberta"}')
    assert "'roberta' is not supported without a tokenizer.json" in check.refusal(tmp_path)
