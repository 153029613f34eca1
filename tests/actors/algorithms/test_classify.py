"""Classification and regression, against transformers."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

from support.encoders import Classify, EncoderZoo, inputs_of, load_whole
from support.tiny_tokenizers import SENTENCES, load_tokenizer
from support.torch_models import assert_near
from support.training_checks import assert_run_matches, offline

pytest_plugins = ["support.fixtures"]

SINGLE, MULTI = "single_label_classification", "multi_label_classification"
NAMES = ["bad", "fair", "good"]
WORDS = ["good", "bad", "fair", "bad", "good"]
SETS = [["good"], [], ["bad", "good"], ["fair"], NAMES]
TENSOR = {"policy.parallel.tensor": 2}


def rows_with(labels):
    """Every other row is a pair."""
    return [
        {"text": SENTENCES[i], "label": label} | ({"text_pair": SENTENCES[-i]} if i % 2 else {})
        for i, label in enumerate(labels)
    ]


def classify(model, changes=()):
    return offline("classify", model, {"steps": 2, **dict(changes)})


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def among(names):
    return [float(name in names) for name in NAMES]


@pytest.mark.parametrize(
    ("family", "outputs", "labels", "problem", "target", "changes"),
    [
        ("bert", 3, WORDS, SINGLE, NAMES.index, TENSOR),
        ("distilbert", 3, SETS, MULTI, among, {"policy.micro_batch_tokens": 30}),
        ("roberta", 1, [0.5, -1.25, 2, 0, 1.5], "regression", float, {}),
        ("gpt2", 2, [[0.5, 2.0], [-1.0, 0.0]] * 2, "regression", list, {"policy.lr": 0.002}),
        ("llama", 2, [0, 1, 1, 0, 1], SINGLE, int, TENSOR),
    ],
)
def test_steps_match_transformers(cli, zoo, family, outputs, labels, problem, target, changes):
    run = cli.train(rows_with(labels), classify(zoo.classifier(family, outputs), changes))
    assert_run_matches(Classify(run, problem, target))
    saved = load_whole(AutoModelForSequenceClassification, run.folder / "model").config
    assert (saved.problem_type, saved.num_labels) == (problem, outputs)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_language_model_gets_a_new_head(cli, troupe, zoo, tmp_path_factory, tmp_path, family):
    encoders = EncoderZoo(tmp_path_factory.mktemp("encoders"))
    base = encoders.encoder(family) if family == "bert" else zoo.language_model(family)
    rows = rows_with(WORDS)
    run = cli.train(rows, classify(base, {"policy.dropout": "model"}))
    model = load_whole(AutoModelForSequenceClassification, run.folder / "model")
    assert model.config.id2label == dict(enumerate(NAMES))
    assert model.config.label2id == {name: i for i, name in enumerate(NAMES)}
    for row, scored in zip(rows, cli.score(run.folder, rows), strict=True):
        encoded = load_tokenizer(base).encode(row["text"], row.get("text_pair"))
        assert scored["ids"] == encoded.ids
        with torch.no_grad():
            logits = model(**inputs_of(model, encoded.ids, encoded.type_ids)).logits[0]
        assert_near(scored["logits"], logits)

    troupe("export", run.folder / "checkpoint-2", tmp_path / "exported")
    assert (tmp_path / "exported" / "model.safetensors").read_bytes() == run.weight_bytes()
    assert config_of(tmp_path / "exported") == config_of(run.folder / "model")

    settings = classify(base, {"policy.dropout": "model", "output": tmp_path / "resumed"})
    cli.train(rows, settings | {"steps": 1})
    troupe("run", tmp_path / "resumed" / "config.yaml", "steps=2")
    assert (tmp_path / "resumed" / "model" / "model.safetensors").read_bytes() == run.weight_bytes()


def test_a_stored_head_is_kept_only_if_its_labels_agree(cli, zoo):
    stored = ["good", "bad", "fair"]
    base = zoo.classifier("distilbert", 3, id2label=dict(enumerate(stored)))
    head = load_file(base / "model.safetensors")["classifier.weight"]
    cases = [(["bad", "good"], stored), ([0, 2, 1], stored), (["a", "b", "c"], ["a", "b", "c"])]
    for labels, names in cases:
        run = cli.train(rows_with(labels), classify(base, {"steps": 1, "policy.lr": 1e-30}))
        assert list(config_of(run.folder / "model")["id2label"].values()) == names
        saved = load_file(run.folder / "model" / "model.safetensors")["classifier.weight"]
        assert saved.equal(head) == (names == stored) != ("other labels" in run.stderr)


@pytest.mark.parametrize(("overlong", "side"), [("keep_start", "right"), ("keep_end", "left")])
def test_a_table_is_cut_as_tokenizers_cuts_it(cli, zoo, tmp_path, overlong, side):
    base, limit = zoo.classifier("bert", 2), 20
    pairs = [(a, b) for a in (SENTENCES[0], "the", "he wrote " * 6) for b in (*SENTENCES[:3], "at")]
    table = tmp_path / "pairs.tsv"
    table.write_text("".join(f"{i % 2}\t{a}\t{b}\n" for i, (a, b) in enumerate(pairs)))
    changes = {"data.train": table, "data.eval": table, "data.header": False, "steps": 1}
    changes |= {"data.fields": {"label": 0, "text": 1, "pair": 2}, "data.max_length": limit}
    run = cli.train([], classify(base, changes | {"data.overlong": overlong}))
    assert "cut the text of" in run.stderr

    tokenizer, model = load_tokenizer(base), load_whole(AutoModelForSequenceClassification, base)
    tokenizer.enable_truncation(limit, direction=side)
    with torch.no_grad():
        rows = tokenizer.encode_batch(pairs)
        logits = torch.cat([model(**inputs_of(model, r.ids, r.type_ids)).logits for r in rows])
    labels, start = torch.arange(len(pairs)) % 2, run.evaluations[0]
    assert_near(start["eval/loss"], torch.nn.functional.cross_entropy(logits, labels))
    assert_near(start["eval/accuracy"], (logits.argmax(-1) == labels).double().mean())


def test_bad_rows_are_refused_by_line(cli, zoo, tmp_path):
    held_out = tmp_path / "held_out.csv"
    held_out.write_text("sentence,label\nfine,good\nodd,unseen\n")
    cases = [
        (rows_with(["good", "bad"]), {"data.eval": held_out}, "held_out.csv:3: label unseen"),
        (rows_with([0, -1, 1]), {}, ":2: label -1 is not among"),
        (rows_with([0, None]), {}, ':2: field "label" is empty'),
        ([{"text": "a"}], {}, "data.fields.label"),
        ([{"words": "a", "label": 0}], {}, "data.fields.text"),
        (rows_with([0, 1]), {"data.max_length": 5, "data.overlong": "error"}, ":1: the row has"),
        (rows_with([0, 1]), {"policy.lora.rank": 2}, "lora"),
    ]
    for rows, changes, message in cases:
        run = cli.train(rows, classify(zoo.classifier("bert", 2), changes), status=2)
        assert message in run.stderr
