"""Distillation against PyTorch: every step's metrics, and the final weights."""

import json

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div, log_softmax

from support.tiny_t5 import T5Sft, load_t5, t5_folder
from support.tiny_tokenizers import EOS, SENTENCES, VOCAB, byte_level, load_tokenizer
from support.torch_training import Replay
from support.training_checks import EXAMPLES, assert_run_matches, offline

pytest_plugins = ["support.fixtures"]


class Distill(Replay):
    """Hinton et al. 2015."""

    def reply(self, row):
        return [*self.encode(row["completion"]), EOS]

    def logits(self, model, row):
        reply = self.reply(row)
        return model(torch.tensor([self.encode(row["prompt"]) + reply[:-1]])).logits[
            0, -len(reply) :
        ]

    def measure(self, rows):
        """The loss, the KL and the cross-entropy, each a mean over the replies' tokens."""
        student, teacher = (
            torch.cat([self.logits(model, row) for row in rows])
            for model in (self.policy.model, self.reference)
        )
        targets = [token for row in rows for token in self.reply(row)]
        weight, temperature = self.settings["distill.weight"], self.settings["distill.temperature"]
        teacher = teacher[:, : student.shape[1]]
        teacher, kept = teacher.topk(self.settings.get("distill.top_k") or teacher.shape[1])
        kl = kl_div(
            log_softmax(student / temperature, -1).gather(1, kept),
            log_softmax(teacher / temperature, -1),
            log_target=True,
            reduction="batchmean",
        )
        hard = cross_entropy(student, torch.tensor(targets))
        return weight * temperature**2 * kl + (1 - weight) * hard, kl, hard

    def step(self, step, rows):
        loss, kl, hard = self.measure(rows)
        self.note(kl=kl, perplexity=hard.exp())
        self.update_policy(loss, step)


class T5Distill(Distill):
    def __init__(self, run):
        T5Sft.__init__(self, run)
        self.reference = load_t5(self.settings["reference.model"]).requires_grad_(False)

    def reply(self, row):
        return self.encode(row["completion"])

    def logits(self, model, row):
        prompt, reply = torch.tensor([self.encode(row["prompt"])]), torch.tensor([self.reply(row)])
        return model(prompt, labels=reply, use_cache=False).logits[0]


def distill(student, teacher, changes=()):
    own = {"reference.model": teacher, "distill.weight": 0.7, "distill.temperature": 2.0}
    return offline("distill", student, own | dict(changes))


OPTIONS = {
    "exact": {},
    "only the teacher, sharpened": {"distill.weight": 1, "distill.temperature": 0.5},
    "top k": {"distill.top_k": 5},
    "exact in slices": {"distill.piece_tokens": 7, "policy.micro_batch_tokens": 16},
    "top k in pieces": {"distill.top_k": 40, "distill.piece_tokens": 25, "policy.recompute": True},
}


@pytest.mark.parametrize("option", OPTIONS)
def test_steps_match_pytorch(cli, zoo, option):
    settings = distill(zoo.language_model("gpt2"), zoo.language_model("qwen3"), OPTIONS[option])
    assert_run_matches(Distill(cli.train(EXAMPLES, settings)))


@pytest.mark.parametrize(("student", "teacher", "top_k"), [(9, 0, 0), (0, 30, 0), (3, 30, 50)])
def test_vocabularies_may_be_padded_differently(cli, zoo, student, teacher, top_k):
    settings = distill(
        zoo.language_model("llama", vocab_size=VOCAB + student),
        zoo.language_model("gpt2", vocab_size=VOCAB + teacher),
        {"distill.top_k": top_k, "steps": 2},
    )
    assert_run_matches(Distill(cli.train(EXAMPLES, settings)))


def test_t5_in_slices(cli, zoo):
    settings = distill(t5_folder(zoo), t5_folder(zoo, "flan"), {"distill.piece_tokens": 9})
    assert_run_matches(T5Distill(cli.train(EXAMPLES, settings | {"steps": 1})))


def assert_same_steps(found, wanted):
    for key in ("train/loss", "train/grad_norm"):
        assert found.series(key) == pytest.approx(wanted.series(key), rel=1e-5)


def test_more_rows_than_a_chunk_of_logits(cli, zoo):
    """With so many logits a row, a head takes 128 rows at a time: a piece, but not the whole."""
    sizes = {"vocab_size": 2**18, "n_embd": 8, "n_head": 1, "n_layer": 1}
    models = [zoo.language_model("gpt2", seed, **sizes) for seed in (0, 1)]
    rows = [{"prompt": "So", "completion": "~" * 130}]
    settings = distill(*models, {"steps": 1, "batch_size": 1, "distill.top_k": 3})
    in_pieces = cli.train(rows, settings | {"distill.piece_tokens": 50})
    assert len(load_tokenizer(models[0]).encode(rows[0]["completion"]).ids) > 128
    assert_same_steps(cli.train(rows, settings), in_pieces)


def test_sharded_student_and_teacher(cli, zoo):
    changes = {"policy.parallel.tensor": 2, "reference.parallel.pipeline": 2, "steps": 2}
    changes |= {"distill.piece_tokens": 30}
    settings = distill(zoo.language_model("llama"), zoo.language_model("qwen3"), changes)
    assert_run_matches(Distill(cli.train(EXAMPLES, settings)))


def test_evaluation_reports_the_same_measures(cli, zoo, tmp_path):
    held_out = tmp_path / "held_out.json"
    held_out.write_text(json.dumps(EXAMPLES[2:]))
    changes = {"data.eval": held_out, "distill.piece_tokens": 12, "steps": 1}
    run = cli.train(
        EXAMPLES, distill(zoo.language_model("gpt2"), zoo.language_model("qwen3"), changes)
    )
    loss, kl, hard = assert_run_matches(Distill(run)).measure(EXAMPLES[2:])
    reported = [run.evaluations[-1][f"eval/{name}"] for name in ("loss", "kl", "perplexity")]
    assert reported == pytest.approx([loss.item(), kl.item(), hard.exp().item()], rel=1e-4)


def test_a_teacher_that_does_not_fit_is_refused(cli, zoo):
    student, teacher = zoo.language_model("gpt2"), zoo.language_model("qwen3")
    refusals = {
        "another tokenizer": distill(student, zoo.over(byte_level(VOCAB - 20))),
        "but its tokenizer has": distill(student, zoo.language_model("gpt2", vocab_size=VOCAB - 1)),
        "distill.top_k": distill(student, teacher, {"distill.top_k": VOCAB + 1}),
        "reference.model": offline("distill", student),
    }
    for words, settings in refusals.items():
        assert words in cli.train(EXAMPLES, settings, status=2).stderr


def test_on_plain_text_slices_change_nothing_and_no_weight_is_pretraining(cli, zoo):
    """With dropout and documents, which each slice of a window must see as the whole does."""
    rows = [{"text": sentence[:25]} for sentence in SENTENCES]
    student, teacher = zoo.language_model("gpt2"), zoo.language_model("qwen3")
    shared = {"data.max_length": 32, "batch_size": 2, "steps": 2, "policy.dropout": 0.2}
    shared |= {f"pretrain.{key}": True for key in ("reset_attention", "reset_positions")}
    shared |= {"pretrain.mask_document_ends": True}
    sliced = shared | {"distill.piece_tokens": 9}
    pairs = [
        (distill(student, teacher, sliced), distill(student, teacher, shared)),
        (
            distill(student, teacher, sliced | {"distill.weight": 0}),
            offline("pretrain", student, shared),
        ),
    ]
    for pair in pairs:
        assert_same_steps(*(cli.train(rows, settings) for settings in pair))


@pytest.mark.parametrize("top_k", [0, 5])
def test_bf16_is_near_fp32(cli, zoo, top_k):
    """bf16 keeps 8 bits, so each rounding is within 0.4%."""
    changes = {"distill.top_k": top_k, "steps": 1, "precision": "bf16"}
    settings = distill(zoo.language_model("gpt2"), zoo.language_model("qwen3"), changes)
    replay = Distill(cli.train(EXAMPLES, settings)).play()
    for key in ("train/loss", "train/kl", "train/grad_norm"):
        assert replay.run.metrics[0][key] == pytest.approx(replay.metrics[0][key], rel=0.02)
