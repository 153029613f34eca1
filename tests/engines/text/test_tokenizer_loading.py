"""The layouts that a tokenizer's folder comes in, and what is refused."""

import json

import pytest
from tokenizers import AddedToken, Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer


def write(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def test_old_and_new_files_give_the_same_ids(check, tmp_path, trained):
    reference = trained("gpt2")[1]
    description = json.loads(reference.to_str())
    model = description["model"]
    assert isinstance(model["merges"][0], list)
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    for newer in ("type", "byte_fallback", "ignore_merges"):
        del model[newer]
    del description["pre_tokenizer"]["use_regex"]
    write(tmp_path, "tokenizer.json", description)
    check.assert_same_ids(tmp_path, reference)


def test_saved_truncation_and_padding_do_not_change_a_text(check, tmp_path, trained):
    reference = trained("bert-uncased")[1]
    as_last_used = Tokenizer.from_str(reference.to_str())
    as_last_used.enable_truncation(8)
    as_last_used.enable_padding(length=8)
    as_last_used.save(str(tmp_path / "tokenizer.json"))
    check.assert_same_ids(tmp_path, reference)


def test_tokens_that_only_the_settings_list(check, tmp_path, trained):
    reference = Tokenizer.from_str(trained("gpt2")[1].to_str())
    reference.save(str(tmp_path / "tokenizer.json"))
    listed = {reference.get_vocab_size(): {"content": "<think>", "lstrip": True}}
    settings = {
        "added_tokens_decoder": listed,
        "eos_token": "</s>",
        "extra_special_tokens": ["<s>"],
    }
    write(tmp_path, "tokenizer_config.json", settings)
    reference.add_tokens([AddedToken("<think>", lstrip=True)])
    reference.add_special_tokens(["</s>", "<s>"])
    check.assert_same_ids(tmp_path, reference)
    check.assert_same_decoding(tmp_path, reference)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"do_lower_case": False, "tokenizer_class": "BertTokenizerFast"}, {"lowercase": False}),
        ({"strip_accents": False, "never_split": None}, {"strip_accents": False}),
        ({"tokenize_chinese_chars": False}, {"handle_chinese_chars": False}),
    ],
)
def test_vocab_txt(check, tmp_path, trained, settings, options):
    [path] = trained("bert-cased")[1].model.save(str(tmp_path))
    reference = Tokenizer.from_str(BertWordPieceTokenizer(path, **options).to_str())
    write(tmp_path, "tokenizer_config.json", settings)
    write(tmp_path, "added_tokens.json", {"Hello world": reference.get_vocab_size()})
    reference.add_tokens(["Hello world"])
    check.assert_same_ids(tmp_path, reference)


def test_vocab_txt_saved_on_windows(check, tmp_path):
    (tmp_path / "vocab.txt").write_bytes(b"\xef\xbb\xbf[CLS]\r\n[SEP]\r\n[UNK]\r\nhi\r\n##s")
    assert check.ids(tmp_path, ["His hat"]) == [[0, 3, 4, 2, 1]]


def sequence(member, *stages):
    return {"type": "Sequence", member: list(stages)}


FIRST = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
SPLIT = {"type": "Split", "pattern": {"Regex": "a"}, "behavior": "Isolated"}
MARKERS = {"type": "BertProcessing", "cls": ["a", 0], "sep": ["b", 1]}
TINY_BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("normalizer", sequence("normalizers", {"type": "Nmt"}), "'Nmt' is not"),
        ("normalizer", {"type": "NFC", "strict": True}, "NFC: option 'strict' is not supported"),
        ("normalizer", {"lowercase": True}, "normalizer: a stage has no 'type'"),
        ("normalizer", {"type": "Prepend"}, "'prepend' is missing"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre_tokenizer 'UnicodeScripts' is not"),
        ("pre_tokenizer", {**SPLIT, "behavior": "Twice"}, "behavior 'Twice' is not supported"),
        ("pre_tokenizer", {**SPLIT, "pattern": {"Regex": "("}}, "not a valid regular expression"),
        ("pre_tokenizer", {**SPLIT, "pattern": {}}, "'String' or a 'Regex'"),
        ("pre_tokenizer", {**SPLIT, "invert": "no"}, "'invert' must be true or false"),
        ("pre_tokenizer", {**FIRST, "replacement": ""}, "must be one character"),
        ("pre_tokenizer", sequence("pretokenizers", SPLIT, FIRST), "'first' is not supported"),
        ("decoder", {"type": "CTC"}, "decoder 'CTC' is not supported"),
        ("post_processor", {"type": "Novel"}, "post_processor 'Novel' is not supported"),
        ("post_processor", {**MARKERS, "sep": ["b", 3]}, "an id from 0 to 2"),
        ("post_processor", sequence("processors", MARKERS, MARKERS), "after another that adds"),
        ("post_processor", {"type": "TemplateProcessing", "single": []}, "exactly once"),
        ("model", {"type": "Trigram"}, "model 'Trigram' is not supported"),
        ("model", {"vocab": [["a", -1.0], ["b"]]}, "vocab[1] is not a token with its score"),
        ("model", {"vocab": [["a", -1.0]], "unk_id": 1}, "'unk_id' is 1, but"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "////AA=="}, "is damaged"),
        ("model", {**TINY_BPE, "dropout": 0.1}, "'dropout' is not supported"),
        ("model", {**TINY_BPE, "merges": ["b a"]}, "merge 1 needs 'ba'"),
        ("model", {**TINY_BPE, "merges": [["a"]]}, "merge 1 is not a pair"),
        ("model", {**TINY_BPE, "vocab": {"a": 2**31 - 1}}, "the id of token 'a'"),
        ("model", None, "'model' is missing"),
        ("added_tokens", [{"id": 3}], "added_tokens[0]: 'content' is missing"),
        ("version", "2.0", "version '2.0' is not supported"),
    ],
)
def test_refused_description(check, tmp_path, member, value, message):
    write(tmp_path, "tokenizer.json", {"model": TINY_BPE, member: value})
    refusal = check.refusal(tmp_path)
    assert message in refusal and "tokenizer.json" in refusal


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer_class": "EsmTokenizer"}, "'EsmTokenizer' is not supported"),
        ({"do_basic_tokenize": False}, "do_basic_tokenize"),
        ({"never_split": ["a"]}, "never_split"),
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"cls_token": "<s>"}, "'<s>'"),
        ({"added_tokens_decoder": {"1": {"content": "new"}}}, "belongs to another token"),
    ],
)
def test_refused_settings(check, tmp_path, settings, message):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    write(tmp_path, "tokenizer_config.json", settings)
    assert message in check.refusal(tmp_path)


def test_missing_and_damaged_files(check, tmp_path):
    assert "has no tokenizer.json" in check.refusal(tmp_path)
    (tmp_path / "vocab.txt").write_bytes(b"[UNK]\ncaf\xe9\n")
    assert "vocab.txt:2: not UTF-8" in check.refusal(tmp_path)
    (tmp_path / "tokenizer.json").write_text('{\n"model": {')
    assert "tokenizer.json:2: not valid JSON" in check.refusal(tmp_path)
    write(tmp_path, "tokenizer.json", {"model": {"vocab": {"a": 0}, "unk_token": "<unk>"}})
    assert "unknown token '<unk>'" in check.refusal(tmp_path)
