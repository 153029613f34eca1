"""A caller's batches and losses, against PyTorch and against the built-in algorithms."""

import pytest
import torch

from support.commands import Commands
from support.library_programs import in_place_of_run
from support.live_runs import outcome
from support.tiny_tokenizers import EOS
from support.torch_models import load_critic, reply_logprobs, reply_values
from support.torch_training import Replay
from support.training_checks import (
    EXAMPLES,
    PROMPTS,
    adamw,
    assert_run_matches,
    critic_free,
    offline,
    sgd,
)

pytest_plugins = ["support.fixtures"]


@pytest.fixture
def library(program, tmp_path):
    (tmp_path / "library").mkdir()
    return Commands(in_place_of_run(program.parent / "library_algorithms"), tmp_path / "library")


class Focal(Replay):
    """What `focal` in algorithms.c says, with autograd for its gradients."""

    def __init__(self, run):
        super().__init__(run)
        self.critic = self.trainer("critic.", load_critic(self.settings["policy.model"]))
        self.trainers["critic"] = self.critic

    def terms(self, prompt, reply, temperature, is_trained):
        ids = self.encode(prompt), [*self.encode(reply), EOS]
        places = torch.arange(len(ids[1]))
        own = reply_logprobs(self.policy.model, *ids, temperature)
        drift = own - reply_logprobs(self.reference, *ids, temperature)
        focal = -((1 - own.exp()) ** 2) * own + drift**2 / 2
        misses = (reply_values(self.critic.model, *ids) - places).cosh().log()
        return focal[is_trained(places)].sum() / 10, misses[is_trained(places)].sum() / 10

    def step(self, step, rows):
        terms = [self.terms("Once upon", self.settings["custom.args.text"], 0.7, lambda t: t >= 0)]
        terms += [self.terms(*row.values(), 1, lambda t: t % 3 != 1) for row in rows[1:]]
        loss, value_loss = map(sum, zip(*terms, strict=True))
        self.update_policy(loss, step)
        self.note(value_loss=value_loss, value_grad_norm=self.critic.update(value_loss, step))


@pytest.mark.parametrize("layout", [{}, {"policy.parallel": {"data": 2, "zero": 2}}], ids=str)
def test_own_batches_and_per_token_losses_follow_pytorch(library, zoo, layout):
    custom = {"rows": "examples", "reference": True, "critic": True}
    settings = {"custom": custom, "custom.args.name": "focal", "custom.args.text": " a time"}
    settings |= sgd("critic", 0.002, save=True) | {"policy.lr": 0.002, "data.max_length": 64}
    run = library.train(EXAMPLES, offline("custom", zoo.language_model("llama"), settings | layout))
    assert_run_matches(Focal(run))


def test_a_program_repeats_rloo_bit_for_bit(cli, library, zoo):
    changes = adamw("policy", 0.01) | {"rl.kl_coef": 0, "generator.temperature": 0.8}
    changes["logging.samples"] = "all"
    settings = critic_free("rloo", zoo.language_model("gpt2"), changes | {"policy.ema": 0.5})
    expected = outcome(cli.train(PROMPTS, settings | {"rl.loss_average": "token"}).folder)
    for row in expected["metrics"]:
        del row["train/kl_coef"], row["train/clip_fraction"], row["train/uniform_groups"]
        assert row["train/grad_norm"] > 0 and row["train/logprob_gap"] == 0
    custom = {"algorithm": "custom", "custom.args.name": "rloo", "data.max_length": 32}
    assert outcome(library.train(PROMPTS, settings | custom).folder) == expected


def test_a_per_token_loss_repeats_the_weights_of_sft(cli, library, zoo):
    settings = offline("sft", zoo.language_model("qwen3"), adamw("policy", 0.01))
    settings |= {"data.split": "60,40,0", "batch_size": 2, "data.max_length": 64}
    expected = cli.train(EXAMPLES, settings)
    run = library.train(EXAMPLES, settings | {"algorithm": "custom", "custom.rows": "examples"})
    assert run.weight_bytes() == expected.weight_bytes()
    assert run.series("train/grad_norm") == expected.series("train/grad_norm")
    # The program adds the same terms a sequence at a time.
    assert run.series("train/loss") == pytest.approx(expected.series("train/loss"), rel=1e-12)
    for found, wanted in zip(run.evaluations, expected.evaluations, strict=True):
        assert found["eval/loss"] == pytest.approx(wanted["eval/loss"], rel=1e-12)
