"""Megatron's files, splits and blends, against megatron-core's own code."""

import json
import struct

import numpy as np
import pytest

from support import megatron
from support.commands import parse_lines
from support.corpora import joined, pretraining, random_documents, random_text, sampled, windows
from support.tiny_models import editing_json
from support.tiny_tokenizers import EOS, SENTENCES, byte_level, listed, save_tokenizer, word_piece

pytest_plugins = ["support.fixtures"]


@pytest.fixture
def model(zoo):
    return zoo.language_model("gpt2")


@pytest.fixture
def check(troupe, model, tmp_path):
    def run(data, *overrides, status=0):
        config = tmp_path / "check.json"
        settings = {"algorithm": "pretrain", "output": tmp_path / "run", "policy.model": model}
        settings |= {"data.train": data, "data.max_length": 8, "data.shuffle": False}
        config.write_text(json.dumps(settings, default=str))
        result = troupe("check", config, "--json", *overrides, status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


def write_lazy(prefix, documents):
    """As Megatron-DeepSpeed's IndexedDatasetBuilder does, which megatron-core lacks."""
    n, lengths = len(documents), [len(ids) for ids in documents]
    arrays = [*range(n + 1), 0, *np.cumsum(lengths), *lengths, *range(n + 1)]
    header = b"TNTIDX\0\0" + struct.pack("<6Q", 1, 4, 4, n, n, n + 1)
    prefix.with_suffix(".idx").write_bytes(header + np.array(arrays, np.int64).tobytes())
    prefix.with_suffix(".bin").write_bytes(np.array(joined(documents), np.int32).tobytes())
    return prefix


def test_a_listed_blend_of_every_type_comes_in_megatrons_order(cli, model, tmp_path):
    types = [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64]
    sets = [[[], *random_documents(i, 3 + i, vocabulary=128), []] for i in range(len(types) + 1)]
    for i, dtype in enumerate(types):
        megatron.write(tmp_path / f"set{i}", sets[i], dtype, sentence=5 if i % 2 else None)
    write_lazy(tmp_path / f"set{len(types)}", sets[-1])
    weights = [0.3, 0.1, 0.1, 0.2, 0.15, 1, 0.15]
    lines = [f"{weight} set{i} a-corpus" for i, weight in enumerate(weights)]
    (tmp_path / "blend.txt").write_text("# Beside this file.\r\n" + "\r\n".join(lines))
    more = {"steps": 4, "batch_size": 50, "logging.samples": "all"}
    run = cli.train([], pretraining(model, tmp_path / "blend.txt", more))
    own = [windows(joined(documents), 8) for documents in sets]
    assert sampled(run) == [own[i][k % len(own[i])] for i, k in megatron.blend(weights, 200)]


def test_sources_go_by_weight_and_a_folders_files_by_size(cli, model, tmp_path):
    (tmp_path / "shards").mkdir()
    sets = {"shards/a": list(range(2, 35)), "shards/b": list(range(100, 197)), "c": [7] * 50}
    for name, ids in sets.items():
        megatron.write(tmp_path / name, [ids])
    data = [{"path": tmp_path / "shards", "weight": 4}, {"path": tmp_path / "c.bin", "weight": 4}]
    more = {"steps": 1, "batch_size": 40, "logging.samples": "all"}
    own = [windows(ids, 8) for ids in sets.values()]
    expected = [own[i][k % len(own[i])] for i, k in megatron.blend([1, 3, 4], 40)]
    assert sampled(cli.train([], pretraining(model, data, more))) == expected


@pytest.mark.parametrize(
    ("split", "n"), [("969,30,1", 143), ("3,1", 10), ("1,2,1", 10), ("7,2,1", 15), ("9/1/0", 25)]
)
def test_a_split_is_rounded_as_megatron_does(check, tmp_path, split, n):
    documents = random_documents(n, n)
    report = check(megatron.write(tmp_path / "set", documents), f'data.split="{split}"')
    for source, share in zip(report["sources"], megatron.split(split, n), strict=False):
        assert source["documents"] == len(share)
        assert source["tokens"] == sum(len(documents[i]) for i in share)


def test_one_document_is_split_by_tokens(check, tmp_path):
    report = check(megatron.write(tmp_path / "set", [[5] * 200]), 'data.split="8,1,1"')
    assert [(s["tokens"], s["used"]) for s in report["sources"]] == [(160, 19), (20, 3)]


def test_megatron_reads_what_tokenize_writes(troupe, model, tmp_path):
    rows = tmp_path / "rows.jsonl"
    texts = [*SENTENCES, "", "Ended already.<|endoftext|>"]
    rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    printed = [row["ids"] for row in parse_lines(troupe("tokenize", model, "--input", rows).stdout)]
    troupe("tokenize", model, "--input", rows, "--output", tmp_path / "ours", "--append-eod")
    expected = [*([*ids, EOS] for ids in printed[:-1]), printed[-1]]
    assert megatron.read(tmp_path / "ours") == expected
    megatron.write(tmp_path / "theirs", expected)
    for suffix in (".bin", ".idx"):
        ours, theirs = (tmp_path / (name + suffix) for name in ("ours", "theirs"))
        assert ours.read_bytes() == theirs.read_bytes()


def test_tokenize_prints_the_documents_of_megatron_files(troupe, model, tmp_path):
    documents = [[], *random_documents(0, 9, vocabulary=250_000)]
    prefix = megatron.write(tmp_path / "set", documents, np.int32, sentence=4)
    for path in (prefix, write_lazy(tmp_path / "lazy", documents).with_suffix(".idx")):
        printed = parse_lines(troupe("tokenize", model, "--input", path).stdout)
        assert [row["ids"] for row in printed] == megatron.read(prefix) == documents


def test_a_large_vocabulary_gets_wide_ids(troupe, tmp_path):
    save_tokenizer(listed([*map(str, range(10, 66000)), "a"]), tmp_path)
    troupe("tokenize", tmp_path, "--input", "-", "--output", tmp_path / "x", stdin='{"text": "aa"}')
    assert megatron.read(tmp_path / "x") == [[65991, 65991]]


def test_an_encoders_files_hold_no_special_tokens(troupe, tmp_path):
    save_tokenizer(word_piece(), tmp_path)
    with editing_json(tmp_path / "tokenizer_config.json") as settings:
        settings["mask_token"] = "[PAD]"
    row = json.dumps({"text": SENTENCES[0]})
    troupe("tokenize", tmp_path, "--input", "-", "--output", tmp_path / "x.bin", stdin=row)
    assert megatron.read(tmp_path / "x") == [word_piece().encode(SENTENCES[0]).ids[1:-1]]


def test_a_failed_tokenize_leaves_the_old_files(troupe, model, tmp_path):
    megatron.write(tmp_path / "set", [[3, 4]])
    arguments = ("tokenize", model, "--input", "-", "--output", tmp_path / "set")
    troupe(*arguments, stdin='{"text": "a"}\n{"text": 1}\n', status=2)
    assert "has no tokens" in troupe(*arguments, stdin='{"text": ""}', status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set.bin", "set.idx"]
    assert megatron.read(tmp_path / "set") == [[3, 4]]


def test_a_long_text_is_cut_where_the_tokenizer_cuts(troupe, model, check, tmp_path):
    text = random_text(0, 20_500)
    (tmp_path / "long.txt").write_text(text)
    output = ("--output", tmp_path / "long", "sample_by=document")
    troupe("tokenize", model, "--input", tmp_path / "long.txt", *output)
    assert len(megatron.module("indexed_dataset").IndexedDataset(str(tmp_path / "long"))) > 1
    ids = byte_level().encode(text).ids
    assert np.fromfile(tmp_path / "long.bin", np.uint16).tolist() == ids
    [source] = check(tmp_path / "long.txt")["sources"]
    assert (source["documents"], source["tokens"]) == (1, len(ids) + 1)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bin", lambda b: b[:-2], "set.bin has"),
        (".bin", lambda b: b"\xff\xff" + b[2:], "token 0 has the id 65535"),
        (".idx", lambda b: b[:-8], "cut short"),
        (".idx", lambda b: b"", "no Megatron index"),
        (".idx", lambda b: b[:17] + b"\7" + b[18:], "floating-point"),
        (".idx", lambda b: b[:18] + b"\xff" * 8 + b[26:], "damaged"),
        (".idx", lambda b: b[:34] + b"\x7f" + b[35:], "sequence 1 "),
        (".idx", lambda b: b + b"\0" * 4, "multimodal"),
    ],
)
def test_damage_is_named(check, tmp_path, suffix, damage, message):
    prefix = megatron.write(tmp_path / "set", random_documents(0, 4))
    path = prefix.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    assert message in check(prefix, status=2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1 set\n2 sett\n", "list:2: there is no sett.idx"),
        ("1 set\nset\n", "list:2: a line of a blend"),
        ("-1 set\n", "list:1: a weight must be above 0"),
        ("1 set 1 tiny\n", "tiny has 3 tokens to train on"),
    ],
)
def test_a_bad_blend_is_refused(check, tmp_path, lines, message):
    megatron.write(tmp_path / "set", random_documents(0, 4))
    megatron.write(tmp_path / "tiny", [[3, 4, 5]])
    (tmp_path / "list").write_text(lines)
    assert message in check(tmp_path / "list", status=2)


def test_other_algorithms_say_who_reads_a_prefix(check, tmp_path):
    prefix = megatron.write(tmp_path / "set", random_documents(0, 4))
    assert "which pretrain, distill and mlm read" in check(prefix, "algorithm=sft", status=2)


def test_pairs_that_hold_only_replies_are_told_to_hold_the_prompt_too(check, tmp_path):
    replies = {"chosen": [[5, 6]], "rejected": [[7, 6]]}
    data = {side: megatron.write(tmp_path / side, ids) for side, ids in replies.items()}
    message = check(data, "algorithm=dpo", status=2)
    assert "no common prompt: document 1; tokenize the prompt and its reply as one text" in message
