"""Pre-training against PyTorch on the same batches, and what decides those batches."""

import json
import math

import pytest
import torch

from support import megatron
from support.corpora import joined, pretraining, random_documents, random_text, sampled, windows
from support.tiny_tokenizers import EOS, SENTENCES, byte_level
from support.torch_models import load_language_model, reply_logprobs
from support.torch_training import Replay
from support.training_checks import EXAMPLES, PAIRS, adamw, assert_run_matches, dpo, offline

pytest_plugins = ["support.fixtures"]


@pytest.fixture
def model(zoo):
    return zoo.language_model("gpt2")


@pytest.fixture
def corpus(tmp_path):
    documents = random_documents(1, 40, longest=12)
    return megatron.write(tmp_path / "corpus", documents), documents


class Pretraining(Replay):
    """Takes its rows for windows, and a document's end from EOS, as Megatron does."""

    def step(self, step, rows):
        self.update_policy(self.loss(torch.tensor(rows)[:, : self.length(step) + 1]), step)

    def length(self, step):
        return self.settings["data.max_length"]

    def loss(self, ids):
        inputs, targets = ids[:, :-1], ids[:, 1:]
        places = torch.arange(inputs.shape[1]).expand_as(inputs)
        follows_end = torch.nn.functional.pad(inputs[:, :-1] == EOS, (1, 0))
        starts = (places * follows_end).cummax(1).values
        sees = places[:, None, :] <= places[:, :, None]
        if self.settings.get("pretrain.reset_attention"):
            sees &= places[:, None, :] >= starts[:, :, None]
        mask = torch.zeros(sees.shape, dtype=torch.float64).masked_fill(~sees, -math.inf)
        positions = places - starts if self.settings.get("pretrain.reset_positions") else places
        logits = self.policy.model(inputs, attention_mask=mask[:, None], position_ids=positions)[0]
        losses = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="none")
        is_masked = (inputs == EOS) & self.settings.get("pretrain.mask_document_ends", False)
        return losses[~is_masked].mean()


def test_fifty_steps_on_a_text_file_follow_pytorch(cli, zoo, tmp_path):
    """Windows fill all of the model's positions, and the run goes into a second epoch."""
    model, text = zoo.language_model("gpt2", n_positions=16), random_text(0, 50)
    (tmp_path / "play.txt").write_text(text)
    rows = windows([*byte_level().encode(text).ids, EOS], 16)
    more = {"steps": 50, "data.max_length": 16, **adamw("policy", 0.003, grad_clip=1)}
    run = cli.train(rows, pretraining(model, tmp_path / "play.txt", more))
    expected = [row["train/loss"] for row in Pretraining(run).play().metrics]
    assert len(rows) < 200 and expected[-1] < expected[0] - 1
    assert run.series("train/loss") == pytest.approx(expected, abs=1e-4)
    assert run.series("train/tokens") == [64 * step for step in range(1, 51)]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", ["reset_attention"]),
        ("gpt2", ["reset_positions"]),
        ("llama", ["reset_positions", "mask_document_ends"]),
        ("llama", ["reset_attention", "reset_positions", "mask_document_ends"]),
    ],
)
def test_document_ends_follow_pytorch(cli, zoo, corpus, family, options):
    more = {f"pretrain.{option}": True for option in options} | {"policy.micro_batch_tokens": 20}
    settings = pretraining(zoo.language_model(family), corpus[0], more)
    assert_run_matches(Pretraining(cli.train(windows(joined(corpus[1]), 8), settings)))


def test_a_curriculum_cuts_windows_and_a_budget_counts_what_is_left(cli, model, corpus):
    lengths = [3, 4, 8, 12, 16, 16]

    class Growing(Pretraining):
        def length(self, step):
            return lengths[step - 1]

    curriculum = {"start_length": 3, "steps": 4, "multiple": 4}
    more = {"data.max_length": 16, "pretrain.curriculum": curriculum, "steps": None}
    more |= {"tokens": 4 * sum(lengths[:-1]) + 1, "pretrain.reset_attention": True}
    more |= {"policy.schedule.name": "linear"}
    run = cli.train(windows(joined(corpus[1]), 16), pretraining(model, corpus[0], more))
    assert run.series("train/sequence_length") == lengths
    assert run.series("train/tokens")[-1] == 4 * sum(lengths)
    run.settings["steps"] = len(lengths)
    assert_run_matches(Growing(run))


def test_a_budget_ends_runs_on_rows_too(cli, model):
    encode = byte_level().encode
    sizes = [len(encode(row["prompt"])) + len(encode(row["completion"])) + 1 for row in EXAMPLES]
    more = {"steps": None, "batch_size": 2, "tokens": sum(sizes) + sizes[0] + 1}
    run = cli.train(EXAMPLES, offline("sft", model, more))
    assert run.series("train/tokens") == [sum((sizes * 2)[: 2 * step]) for step in (1, 2, 3, 4)]


def test_perplexity_covers_every_held_out_token(cli, troupe, model, tmp_path):
    rows = [{"body": text} for text in SENTENCES]
    more = {"data.fields.text": "body", "data.split": "3,1", "steps": 1, "eval.at_start": True}
    settings = pretraining(model, None, more)
    del settings["data.train"]
    run = cli.train(rows, settings)
    held_out = joined([*byte_level().encode(text).ids, EOS] for text in SENTENCES[6:])
    reference = load_language_model(model)
    logprobs = [reply_logprobs(reference, ids[:1], ids[1:]) for ids in windows(held_out, 8, True)]
    expected = pytest.approx((-torch.cat(logprobs).mean()).exp().item(), rel=1e-4)
    assert run.evaluations[0]["eval/perplexity"] == expected
    alone = troupe("eval", run.folder / "config.yaml").stdout
    assert json.loads(alone)["eval/perplexity"] == expected


def test_a_resumed_run_equals_an_unbroken_one_and_knows_its_files(cli, troupe, model, corpus):
    other = megatron.write(corpus[0].with_name("other"), random_documents(2, 5))
    more = {"data.shuffle": True, "steps": None, "tokens": 900, "logging.samples": "all"}
    more |= {"pretrain.curriculum": {"start_length": 4, "steps": 6, "multiple": 1}}
    more |= {"policy.dropout": 0.1, "policy.init": "random", "checkpoint.keep": 1, "batch_size": 16}
    settings = pretraining(model, [corpus[0], other], more)
    whole, broken = cli.train([], settings), cli.train([], settings | {"tokens": 200})
    config = broken.folder / "config.yaml"
    troupe("run", config, "tokens=900")
    assert sampled(broken) == sampled(whole)
    assert broken.series("train/tokens") == whole.series("train/tokens")
    assert broken.weight_bytes() == whole.weight_bytes()
    assert "is past that" in troupe("run", config, "tokens=100", status=2).stderr
    megatron.write(other, random_documents(3, 5))
    assert "other.bin was edited" in troupe("run", config, "tokens=2000", status=2).stderr


def test_the_recipe_runs(troupe, model, tmp_path):
    settings = [f"policy.model={model}", f"output={tmp_path / 'run'}", "tokens=300", "threads=1"]
    assert "warning" not in troupe("run", "configs/pretrain.yaml", *settings).stderr


def test_pairs_of_tokens_train_as_the_same_pairs_of_text(cli, model, tmp_path):
    encode = byte_level().encode
    rows = [pair | {"chosen": "A" + pair["chosen"]} for pair in PAIRS]
    data = {}
    for side in ("chosen", "rejected"):
        documents = [[*encode(row["prompt"]).ids, *encode(row[side]).ids, EOS] for row in rows]
        data[side] = megatron.write(tmp_path / side, [*documents, [5, 6]])
    of_tokens = cli.train([], dpo(model, {"data.train": data}))
    assert "dropped 1 of 6 rows whose replies are identical: document 6" in of_tokens.stderr
    assert of_tokens.weight_bytes() == cli.train(rows, dpo(model)).weight_bytes()

    megatron.write(data["rejected"], [[5, 7]])
    assert "not aligned" in cli.train([], dpo(model, {"data.train": data}), status=2).stderr
