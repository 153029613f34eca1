"""Masked language modelling, against transformers on the same masks."""

import json
import math
from collections import defaultdict

import pytest
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForPreTraining

from support.encoders import EncoderZoo, Mlm, load_whole
from support.tiny_models import editing_tensors
from support.tiny_tokenizers import SENTENCES
from support.training_checks import assert_run_matches, offline

pytest_plugins = ["support.fixtures"]

TEXTS = [{"text": " ".join(SENTENCES[i : i + 1 + i % 3])} for i in range(5)]
ORDER = {"mlm.sentence_order": True}


@pytest.fixture(scope="module")
def encoders(zoo, tmp_path_factory):
    return EncoderZoo(tmp_path_factory.mktemp("encoders"))


def mlm(model, changes=()):
    return offline("mlm", model, {"steps": 2, **dict(changes)})


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"policy.micro_batch_tokens": 40}),
        ("bert", ORDER | {"policy.recompute": True}),
        ("bert", ORDER | {"policy.parallel.tensor": 2, "policy.parallel.pipeline": 2}),
        ("distilbert", {"policy.parallel.tensor": 2}),
        ("roberta", {}),
    ],
)
def test_steps_match_transformers(cli, program, encoders, family, changes):
    kind = AutoModelForPreTraining if "mlm.sentence_order" in changes else AutoModelForMaskedLM
    run = cli.train(TEXTS, mlm(encoders.encoder(family, kind), changes))
    assert_run_matches(Mlm(run, program))
    assert (
        type(load_whole(kind, run.folder / "model")).__name__
        in (json.loads((run.folder / "model" / "config.json").read_text())["architectures"])
    )


def test_every_evaluation_has_the_same_masks(cli, program, encoders, tmp_path):
    held_out = tmp_path / "held_out.jsonl"
    held_out.write_text("".join(json.dumps(row) + "\n" for row in TEXTS))
    model = encoders.encoder("bert", AutoModelForPreTraining)
    changes = {
        "data.eval": held_out,
        "eval.every": 1,
        "policy.lr": 1e-30,
        "policy.dropout": "model",
    }
    run = cli.train(TEXTS, mlm(model, ORDER | changes))
    replay = Mlm(run, program)
    replay.notes = defaultdict(list)
    masked, order = (loss.item() for loss in replay.losses(-1, TEXTS))
    assert len(run.evaluations) == 3
    for row in run.evaluations:
        assert row["eval/loss"] == pytest.approx(masked + order, rel=1e-4)
        assert row["eval/perplexity"] == pytest.approx(math.exp(masked), rel=1e-3)


def test_reads_the_layout_of_the_first_checkpoints(cli, encoders, editable):
    """They have TensorFlow's names, both heads, and the tied tensors twice."""
    source = encoders.encoder("bert", AutoModelForPreTraining)
    with editing_tensors(folder := editable(source)) as tensors:
        words = tensors["bert.embeddings.word_embeddings.weight"]
        tensors["cls.predictions.decoder.weight"] = words.clone()
        tensors["cls.predictions.decoder.bias"] = tensors["cls.predictions.bias"].clone()
        for name in [name for name in tensors if ".LayerNorm." in name]:
            tensors[name.replace(".weight", ".gamma").replace(".bias", ".beta")] = tensors.pop(name)
    old, new = (cli.train(TEXTS, mlm(model, {"steps": 1})) for model in (folder, source))
    assert old.weight_bytes() == new.weight_bytes()
    load_whole(AutoModelForMaskedLM, old.folder / "model")


def test_heads_that_the_checkpoint_lacks_start_at_random(cli, troupe, encoders, tmp_path):
    body = encoders.encoder("bert", AutoModel)
    run = cli.train(TEXTS, mlm(body, ORDER | {"steps": 1, "policy.lr": 1e-30}))
    assert "starts at random" in run.stderr and "cls.seq_relationship" in run.stderr
    load_whole(AutoModelForPreTraining, run.folder / "model")
    saved = load_file(run.folder / "model" / "model.safetensors")
    assert saved["cls.predictions.transform.dense.weight"].std() == pytest.approx(0.02, rel=0.1)
    assert (saved["cls.predictions.transform.LayerNorm.weight"] == 1).all()
    stored = load_file(body / "model.safetensors")["pooler.dense.weight"]
    assert saved["bert.pooler.dense.weight"].equal(stored)
    troupe("export", run.folder / "checkpoint-1", tmp_path / "exported")
    assert (tmp_path / "exported" / "model.safetensors").read_bytes() == run.weight_bytes()


def test_refusals(cli, zoo, encoders):
    cases = [
        (encoders.encoder("distilbert"), ORDER, "distilbert has no head for the order"),
        (zoo.language_model("gpt2"), {}, "mlm needs an encoder"),
        (zoo.classifier("bert"), {}, "has no mask token"),
        (encoders.encoder("bert"), {"mlm.mask_share": 1}, "add up to more than 1"),
        (encoders.encoder("bert"), {"data.max_length": 3}, "leaves fewer than 2 tokens"),
        (encoders.encoder("bert"), {"algorithm": "sft"}, "does not continue text"),
    ]
    for model, changes, message in cases:
        assert message in cli.train(TEXTS, mlm(model, changes), status=2).stderr
    assert "is a masked language model" in cli.error("score", encoders.encoder("bert"))
