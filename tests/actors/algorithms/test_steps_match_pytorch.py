"""Whole runs of each algorithm against PyTorch on the same samples: metrics and final weights."""

import itertools
import json
import math

import pytest

from support.tiny_tokenizers import EOS, VOCAB, byte_level, prompt_of
from support.torch_offline import Dpo, RewardModel, Sft
from support.torch_online import Grpo, Ppo, ReinforcePp, Remax, Rloo
from support.training_checks import (
    EXAMPLES,
    PAIRS,
    PROMPTS,
    adamw,
    assert_run_matches,
    critic_free,
    dpo,
    offline,
    ppo,
    remax,
    sgd,
    weight_errors,
)

pytest_plugins = ["support.fixtures"]

DECAY = {"optimizer.weight_decay": 0.5}
# Each changes plain PPO in one respect, so a failure names its cause.
PPO_OPTIONS = {
    "plain": {},
    "discounts": {"rl.gamma": 0.9, "rl.lambda": 0.7},
    "no KL penalty": {"rl.kl_coef": 0},
    "KL in the loss": {"rl.kl_in": "loss", "rl.kl_estimator": "k2"},
    "cut replies left out": {"rl.drop_truncated": True, "rl.whiten": True},
    "whitening": {"rl.whiten": True},
    "score clip and EOS penalty": {"rl.score_clip": 4, "rl.missing_eos_penalty": 1.5},
    "entropy bonus": {"rl.entropy_coef": 0.5, "generator.temperature": 0.7},
    "critic warm-up": {"rl.critic_warmup": 2, **adamw("policy", 1e-3, grad_clip=1.0)},
    "adaptive KL": {"steps": 4, "rl.kl_target": 0.55, "rl.kl_horizon": 2},
    "adaptive KL after warm-up": {"rl.critic_warmup": 1, "rl.kl_target": 6, "rl.kl_horizon": 4},
    "restricted draw": {"generator.top_k": 20, "generator.top_p": 0.9},
    "groups in micro-batches": {
        "rl.samples_per_prompt": 3,
        "policy.micro_batch_tokens": 32,
        "critic.micro_batch_tokens": 24,
        "reference.micro_batch_tokens": 40,
    },
    "recomputed": {"rl.recompute_logprobs": True, "generator.temperature": 1.3},
    "SGD with decay and clipping": {
        **sgd("policy", 0.1, grad_clip=0.5, **DECAY),
        **sgd("critic", 0.05, grad_clip=2.0, **DECAY),
    },
    "AdamW with schedules": {
        **adamw("policy", 2e-3, grad_clip=1.0, **DECAY, **{"schedule.name": "cosine"}),
        **adamw("critic", 1e-2, **DECAY, **{"schedule.name": "linear", "schedule.warmup": 2}),
    },
}


@pytest.mark.parametrize("option", PPO_OPTIONS)
def test_ppo(cli, zoo, option):
    run = cli.train(PROMPTS, ppo(zoo.language_model("gpt2"), PPO_OPTIONS[option]))
    assert {sample["finish"] for sample in run.samples} == {"stop", "length"}
    assert_run_matches(Ppo(run))


@pytest.mark.parametrize("clip_high", [{}, {"rl.clip_high": 0.3}], ids=["even", "uneven"])
def test_ppo_clips_ratios_and_values_over_several_passes(cli, zoo, clip_high):
    changes = {
        **adamw("policy", 1e-3, grad_clip=1.0),
        **adamw("critic", 1e-3, grad_clip=1.0, model=zoo.classifier("qwen3")),
        **clip_high,
        "steps": 2,
        "rl.passes": 3,
        "rl.clip": 0.1,
        "rl.value_clip": 0.2,
        "rl.whiten": True,
    }
    run = cli.train(PROMPTS, ppo(zoo.language_model("llama"), changes))
    replay = assert_run_matches(Ppo(run))
    assert replay.value_clips > 0
    assert all(0 < share < 1 for share in run.series("train/clip_fraction"))


@pytest.mark.parametrize("method", ["ppo", "remax", "grpo"])
def test_stale_replies_get_truncated_importance_weights(cli, zoo, method):
    model, changes = zoo.language_model("gpt2"), {"rl.max_staleness": 1, "policy.lr": 0.05}
    settings, replay = {
        "ppo": (ppo(model, changes), Ppo),
        "remax": (remax(model, changes), Remax),
        "grpo": (critic_free("grpo", model, changes | {"policy.lr": 0.5}), Grpo),
    }[method]
    importances = assert_run_matches(replay(cli.train(PROMPTS, settings))).importances
    assert min(importances) < 0.9 and max(importances) == 2


def test_ppo_minibatches(cli, zoo):
    """Three samples in twos leave a short minibatch. The shuffle is unknown, so try each."""
    changes = {"steps": 1, "batch_size": 3, "rl.passes": 2, "rl.minibatch_size": 2}
    run = cli.train(PROMPTS, ppo(zoo.language_model("gpt2"), {**changes, "rl.whiten": True}))
    one_pass = [[[0, 1], [2]], [[0, 2], [1]], [[1, 2], [0]]]
    orders = [first + second for first, second in itertools.product(one_pass, repeat=2)]

    def distance(order):
        return max(weight_errors(run.folder / "model", Ppo(run, order).play().policy).values())

    assert_run_matches(Ppo(run, min(orders, key=distance)))


def test_ppo_with_a_language_model_loss(cli, zoo, tmp_path):
    (tmp_path / "lm.json").write_text(json.dumps(EXAMPLES))
    changes = {"data.lm": tmp_path / "lm.json", "rl.lm_coef": 0.3, "rl.lm_batch_size": 2}
    run = cli.train(PROMPTS, ppo(zoo.language_model("gpt2"), changes | {"rl.passes": 2}))
    assert_run_matches(Ppo(run))


def test_ppo_with_another_reference(cli, zoo):
    changes = {"reference.model": zoo.language_model("qwen2"), "generator.temperature": 0.7}
    assert_run_matches(Ppo(cli.train(PROMPTS, ppo(zoo.language_model("gpt2"), changes))))


REWARD_MODELS = {
    "same tokenizer": lambda zoo: {"reward.model": zoo.classifier("llama", pad_token_id=EOS)},
    "other tokenizer": lambda zoo: {
        "reward.model": zoo.classifier("gpt2", tokenizer=byte_level(VOCAB - 20))
    },
    "bert": lambda zoo: {"reward.model": zoo.classifier("bert")},
    "distilbert label": lambda zoo: {
        "reward.model": zoo.classifier("distilbert", labels=3),
        "reward.label": "LABEL_1",
    },
}


@pytest.mark.parametrize("judge", REWARD_MODELS)
def test_ppo_with_a_reward_model(cli, zoo, judge):
    rows = [*PROMPTS[:3], {"prompt": "One.<|endoftext|>Two"}]
    changes = {**REWARD_MODELS[judge](zoo), "steps": 2, "rl.score_clip": 0.5}
    run = cli.train(rows, ppo(zoo.language_model("gpt2"), changes))
    assert_run_matches(Ppo(run))


REMAX_OPTIONS = {
    "plain": {},
    "discount and clip": {"rl.gamma": 0.9, "rl.score_clip": 2, "generator.temperature": 0.7},
    "EOS penalty": {"rl.missing_eos_penalty": 1.5, "rl.score_clip": 4},
    "entropy bonus and adaptive KL": {
        "rl.entropy_coef": 0.5,
        "rl.kl_target": 5,
        "rl.kl_horizon": 8,
    },
    "recomputed": {"rl.recompute_logprobs": True, "generator.temperature": 1.3},
    "groups": {"rl.samples_per_prompt": 2, **adamw("policy", 2e-3, grad_clip=1.0, **DECAY)},
}


@pytest.mark.parametrize("option", REMAX_OPTIONS)
def test_remax(cli, zoo, option):
    run = cli.train(PROMPTS, remax(zoo.language_model("llama"), REMAX_OPTIONS[option]))
    assert_run_matches(Remax(run))


def test_remax_with_a_reward_model(cli, zoo):
    settings = remax(zoo.language_model("gpt2"), {"reward.model": zoo.classifier("bert")})
    assert_run_matches(Remax(cli.train(PROMPTS, settings)))


PASSES = {"steps": 2, "rl.passes": 3, "rl.clip": 0.1, **adamw("policy", 1e-3, grad_clip=1.0)}
CRITIC_FREE = {
    "GRPO": ("grpo", {"rl.loss_average": "sequence", "policy.micro_batch_tokens": 24}),
    "GRPO with KL in the reward": ("grpo", {"rl.kl_in": "reward", "rl.kl_estimator": "k3"}),
    "Dr. GRPO": ("grpo", {"rl.group_std": False, "rl.loss_average": "constant", "rl.kl_coef": 0}),
    "DAPO": (
        "grpo",
        PASSES
        | {"rl.clip_high": 0.28, "rl.dual_clip": 1.2, "rl.drop_truncated": True}
        | {"rl.overlong_buffer": 3, "rl.overlong_penalty": 2, "rl.kl_coef": 0},
    ),
    "GSPO": ("grpo", PASSES | {"rl.ratio": "sequence", "rl.loss_average": "sequence"}),
    "RLOO": ("rloo", {"rl.loss_average": "sequence_sum", "policy.lr": 0.002}),
    "REINFORCE++": ("reinforce_pp", {"rl.gamma": 0.9, "rl.missing_eos_penalty": 1}),
    "its baseline": ("reinforce_pp", {"rl.samples_per_prompt": 2, "rl.group_baseline": True}),
}


@pytest.mark.parametrize("option", CRITIC_FREE)
def test_methods_without_a_critic(cli, zoo, option):
    algorithm, changes = CRITIC_FREE[option]
    run = cli.train(PROMPTS, critic_free(algorithm, zoo.language_model("llama"), changes))
    assert_run_matches({"grpo": Grpo, "rloo": Rloo, "reinforce_pp": ReinforcePp}[algorithm](run))
    if "rl.passes" in changes:
        assert all(0 < share < 1 for share in run.series("train/clip_fraction"))
    assert bool(list(run.folder.glob("logs/reference*"))) == bool(run.settings["rl.kl_coef"])


def test_uniform_groups_leave_the_loss_and_its_denominator(cli, zoo):
    changes = {"rl.drop_uniform_groups": True, "rl.samples_per_prompt": 2, "batch_size": 24}
    changes |= {"steps": 1, "generator.max_new_tokens": 2}
    settings = critic_free("grpo", zoo.language_model("llama"), changes)
    run = cli.train(PROMPTS, settings)
    assert (
        0
        < run.metrics[0]["train/left_out"]
        == pytest.approx(run.metrics[0]["train/uniform_groups"])
    )
    assert_run_matches(Grpo(run))


DPO_OPTIONS = {
    "plain": {},
    "AdamW": {"dpo.beta": 0.3, **adamw("policy", 1e-3, grad_clip=1.0, **DECAY)},
    "label smoothing and NLL": {"dpo.label_smoothing": 0.2, "dpo.nll_coef": 0.5},
    "IPO": {"dpo.loss": "ipo", "policy.lr": 1e-4},
    "hinge by length": {"dpo.loss": "hinge", "dpo.beta": 2, "dpo.length_normalize": True},
    "micro-batches": {"policy.micro_batch_tokens": 16, "reference.micro_batch_tokens": 50},
    "warm-up by fraction": {
        "steps": 6,
        "policy.schedule.name": "cosine",
        "policy.schedule.warmup": 0.2,
        "policy.schedule.min_ratio": 0.1,
    },
    "linear decay": {
        "steps": 4,
        "policy.schedule.name": "linear",
        "policy.schedule.min_ratio": 0.3,
    },
}


@pytest.mark.parametrize("option", DPO_OPTIONS)
def test_dpo(cli, zoo, option):
    run = cli.train(PAIRS, dpo(zoo.language_model("qwen3"), DPO_OPTIONS[option]))
    assert run.metrics[0]["train/margin"] == 0
    if not {"dpo.loss", "dpo.nll_coef"} & DPO_OPTIONS[option].keys():
        assert run.metrics[0]["train/loss"] == pytest.approx(math.log(2), abs=1e-7)  # One rounding.
    assert_run_matches(Dpo(run))


def test_simpo_starts_no_reference(cli, zoo):
    changes = {"dpo.loss": "simpo", "dpo.beta": 2, "dpo.margin": 0.5, "dpo.label_smoothing": 0.1}
    run = cli.train(PAIRS, dpo(zoo.language_model("llama"), changes))
    assert not list(run.folder.glob("logs/reference*"))
    assert_run_matches(Dpo(run))


def test_the_reference_is_asked_about_each_pair_once(cli, zoo):
    """From the second epoch the work is the policy's alone: three passes where there were four."""
    run = cli.train(PAIRS[:4], dpo(zoo.language_model("llama")))
    work = [row["perf/flops_per_second"] * row["time/step"] for row in run.metrics]
    assert work[1:] == pytest.approx([work[0] * 3 / 4] * 2, rel=1e-6)
    assert_run_matches(Dpo(run))


@pytest.mark.parametrize("tokens", [16, 1000])
def test_sft(cli, zoo, tokens):
    settings = offline("sft", zoo.language_model("qwen2"), {"policy.micro_batch_tokens": tokens})
    assert_run_matches(Sft(cli.train(EXAMPLES, settings)))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_reward_model(cli, zoo, family):
    rows = [pair | {"margin": i / 4} for i, pair in enumerate(PAIRS)]
    changes = {"reward_model.margin": 0.3, "reward_model.center_coef": 0.05, "policy.lr": 0.002}
    settings = offline("reward_model", zoo.classifier(family, pad_token_id=EOS), changes)
    assert_run_matches(RewardModel(cli.train(rows, settings | {"policy.micro_batch_tokens": 40})))


def test_dpo_with_another_reference(cli, zoo):
    settings = dpo(zoo.language_model("gpt2"), {"reference.model": zoo.language_model("llama")})
    assert_run_matches(Dpo(cli.train(PAIRS, settings)))


@pytest.fixture
def large_vocabulary(zoo):
    """So many logits a row that the head takes only 128 rows at a time."""
    return zoo.language_model("gpt2", vocab_size=2**18, n_embd=8, n_head=1, n_layer=1)


def test_dpo_with_a_pair_larger_than_a_chunk_of_logits(cli, large_vocabulary):
    long_pair = {"prompt": "So", "chosen": prompt_of(70), "rejected": " " + prompt_of(65)}
    settings = dpo(large_vocabulary, {"steps": 1, "batch_size": 3})
    assert_run_matches(Dpo(cli.train([PAIRS[0], long_pair, PAIRS[2]], settings)))


def test_remax_with_a_reply_across_two_chunks_of_logits(cli, large_vocabulary):
    changes = {"steps": 1, "batch_size": 3, "generator.max_new_tokens": 45, "rl.entropy_coef": 1}
    run = cli.train(PROMPTS, remax(large_vocabulary, changes))
    assert sum(len(sample["response_ids"]) for sample in run.samples) > 128
    assert_run_matches(Remax(run))
