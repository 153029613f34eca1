"""Each stage and option behaves as in `tokenizers`, also outside the families that use it."""

import pytest
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import decoders as dec
from tokenizers import models as mod
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

from support.tokenizer_checks import TEXTS
from support.tokenizer_families import BYTE_TOKENS, bpe_trainer, edited, train

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
NORMALIZERS = [
    *(norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents()),
    *(norm.Strip(True, False), norm.Strip(False, True), norm.Sequence([])),
    *(norm.Replace(".", ""), norm.Replace(Regex(" {2,}"), " ")),
    norm.Sequence([norm.Sequence([norm.NFD(), norm.StripAccents()]), norm.Prepend("_")]),
    norm.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False),
    norm.BertNormalizer(lowercase=False, strip_accents=True),
]
PRE_TOKENIZERS = [
    *(pre.Split(Regex(r"[\s.]"), how, invert) for how in BEHAVIORS for invert in (False, True)),
    *(pre.Split(Regex(r"\d*"), "isolated"), pre.Split(".", "removed"), pre.Digits(False)),
    *(pre.Punctuation(), pre.Punctuation("contiguous"), pre.Whitespace(), pre.BertPreTokenizer()),
    *(pre.Metaspace("_", scheme) for scheme in ("always", "first", "never")),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
    pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=True)]),
]
DECODERS = [
    *(dec.Metaspace(), dec.WordPiece("▁", cleanup=False), dec.ByteFallback(), dec.Sequence([])),
    dec.Sequence([dec.Strip("▁", 2, 0), dec.Replace(Regex("e+"), "E")]),
]


@pytest.fixture(scope="module")
def word_ends():
    """Shows where each word ends and, through its bytes, exactly what it holds."""
    tokens = ["<s>", *BYTE_TOKENS]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(mod.BPE(vocabulary, [], end_of_word_suffix="|", byte_fallback=True))
    tokenizer.add_special_tokens(["<s>"])
    return tokenizer


def saved(folder, tokenizer, **stages):
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, tokenizer


@pytest.mark.parametrize("stage", NORMALIZERS, ids=lambda stage: type(stage).__name__)
def test_normalizer(check, tmp_path, word_ends, stage):
    check.assert_same_ids(*saved(tmp_path, word_ends, normalizer=stage), TEXTS[:400])


@pytest.mark.parametrize("stage", PRE_TOKENIZERS, ids=lambda stage: type(stage).__name__)
def test_pre_tokenizer(check, tmp_path, word_ends, stage):
    check.assert_same_ids(*saved(tmp_path, word_ends, pre_tokenizer=stage), TEXTS[:400])


@pytest.mark.parametrize("stage", DECODERS, ids=lambda stage: type(stage).__name__)
def test_decoder(check, tmp_path, trained, stage):
    check.assert_same_decoding(*saved(tmp_path, trained("llama2-legacy")[1], decoder=stage))


def test_bert_processing(check, tmp_path, word_ends):
    stage = post.BertProcessing(("<0x01>", 2), ("<s>", 0))
    check.assert_same_ids(*saved(tmp_path, word_ends, post_processor=stage), ["", "a"])


@pytest.mark.parametrize(
    "unknown", [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}]
)
def test_bpe_with_affixes_and_missing_characters(check, tmp_path, unknown):
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    trainer = bpe_trainer(special_tokens=["<unk>"], limit_alphabet=60, **affixes)
    tokenizer = train(mod.BPE(**affixes, **unknown), trainer, pre_tokenizer=pre.Whitespace())
    check.assert_same_ids(*saved(tmp_path, tokenizer))


def test_byte_fallback_with_missing_bytes(check, tmp_path, trained):
    def drop_a_byte(description):
        vocabulary = description["model"]["vocab"]
        vocabulary["<dropped>"] = vocabulary.pop("<0xE2>")

    check.assert_same_ids(*saved(tmp_path, edited(trained("llama2-legacy")[1], drop_a_byte)))


@pytest.mark.parametrize("family", ["qwen", "llama2-legacy", "bert-uncased"])
def test_added_tokens(check, tmp_path, trained, family):
    tokenizer = Tokenizer.from_str(trained(family)[1].to_str())
    tokenizer.add_tokens(
        [
            *("Hello world", "Hello", "CAFÉ", "日本", "\n\n"),
            AddedToken("the", single_word=True),
            AddedToken("12", single_word=True, normalized=False),
            AddedToken("what", lstrip=True, rstrip=True),
            AddedToken("reward", rstrip=True, normalized=False),
        ]
    )
    check.assert_same_ids(*saved(tmp_path, tokenizer))
    check.assert_same_decoding(tmp_path, tokenizer)
