"""Runs on models whose logits are known, so that their figures can be worked out by hand."""

import math

import pytest

from support.tiny_tokenizers import EOS, listed
from support.training_checks import ppo

pytest_plugins = ["support.fixtures"]

ONE_STEP = {"steps": 1, "generator.stop_token_ids": []}


def test_the_trainer_divides_logits_by_the_temperature(cli, zoo):
    policy, uniform = (zoo.with_fixed_logits(listed("ab"), [-100.0, a, 0.0]) for a in (2.0, 0.0))
    changes = {"reference.model": uniform, "generator.temperature": 0.5, "generator.top_k": 1}
    changes |= {"generator.max_new_tokens": 1, "rl.recompute_logprobs": True}
    run = cli.train([{"prompt": "a"}], ppo(policy, ONE_STEP | changes))
    assert run.series("train/logprob_gap") == [0]
    assert run.series("train/kl") == pytest.approx([-0.018150 - math.log(0.5)], abs=1e-6)


@pytest.mark.parametrize(("n_cut", "warns"), [(9, False), (10, True)])
def test_the_warning_of_cut_replies_starts_above_nine_in_ten(cli, zoo, n_cut, warns):
    model = zoo.reciting(listed("abq"), [1, 2, EOS])  # "ab" after "q", but "b" after "a".
    rows = [{"prompt": prompt} for prompt in "a" + "q" * n_cut]
    changes = {"batch_size": len(rows), "generator.max_new_tokens": 2}
    run = cli.train(rows, ppo(model, ONE_STEP | changes))
    assert run.series("train/truncated") == pytest.approx([n_cut / len(rows)])
    assert ("of the replies were truncated" in run.stderr) == warns
