"""Settings for small training runs, and their comparison with a replay in PyTorch."""

import pytest
from safetensors.torch import load_file

from support.tiny_tokenizers import SENTENCES, VOCAB, prompt_of

PROMPTS = [{"prompt": prompt_of(length)} for length in (1, 15, 3, 17, 16)]
PAIRS = [
    {"prompt": prompt_of(length), "chosen": chosen[:20], "rejected": " " + rejected[:length]}
    for length, chosen, rejected in zip((1, 15, 3, 17, 16), SENTENCES, SENTENCES[3:], strict=False)
]
EXAMPLES = [{"prompt": pair["prompt"], "completion": pair["rejected"]} for pair in PAIRS]


def sgd(role, lr, **more):
    keys = {"lr": lr, "optimizer.name": "sgd", "grad_clip": 0, **more}
    return {f"{role}.{key}": value for key, value in keys.items()}


def adamw(role, lr, **more):
    # With the usual epsilon, Adam turns the rounding noise of a zero gradient into a full step.
    keys = {"optimizer.name": "adamw", "optimizer.betas": [0.8, 0.95], "optimizer.eps": 1e-3}
    return sgd(role, lr, **{**keys, **more})


def layout(role, **sizes):
    return {f"{role}.parallel.{name}": size for name, size in sizes.items()}


def _online(algorithm, model):
    return {
        "algorithm": algorithm,
        "steps": 3,
        "batch_size": 4,
        "policy.model": model,
        "generator.max_new_tokens": 7,
        "generator.temperature": 1.0,
        # A random model rarely draws EOS; these make some replies stop and leave others cut.
        "generator.stop_token_ids": list(range(3, VOCAB, 8)),
        "rl.samples_per_prompt": 1,
        "rl.kl_coef": 0.1,
        "rl.score_clip": 0,
        "rl.gamma": 1.0,
        "rl.missing_eos_penalty": 0,
        "rl.entropy_coef": 0,
        **sgd("policy", 0.02),
    }


def _with_reward(settings):
    return settings if "reward.model" in settings else {"reward.rule": "length", **settings}


def ppo(model, changes=()):
    """Plain PPO, every option spelled out and the optional ones off."""
    settings = {
        **_online("ppo", model),
        **sgd("critic", 0.01, save=True),
        "rl.passes": 1,
        "rl.minibatch_size": "all",
        "rl.lambda": 0.95,
        "rl.clip": 0.2,
        "rl.value_clip": 0,
        "rl.whiten": False,
        "rl.critic_warmup": 0,
    }
    return _with_reward(settings | dict(changes))


def remax(model, changes=()):
    return _with_reward(_online("remax", model) | dict(changes))


def critic_free(algorithm, model, changes=()):
    """GRPO, RLOO or REINFORCE++, with the defaults of their papers."""
    own = {
        "grpo": {"rl.kl_in": "loss", "rl.group_std": True},
        "rloo": {},
        "reinforce_pp": {"rl.samples_per_prompt": 1, "rl.whiten": True},
    }
    shared = {"rl.samples_per_prompt": 3, "rl.passes": 1, "rl.clip": 0.2, "rl.whiten": False}
    return _with_reward(_online(algorithm, model) | shared | own[algorithm] | dict(changes))


def offline(algorithm, model, changes=()):
    settings = {"algorithm": algorithm, "steps": 3, "batch_size": 4, "policy.model": model}
    return settings | sgd("policy", 0.02) | dict(changes)


def dpo(model, changes=()):
    return offline("dpo", model, {"dpo.beta": 0.1} | dict(changes))


# As a share of the largest change in the same tensor. Float32 gradients are good to about 1e-5 of
# that, and the error compounds over the updates of a run.
CHANGE_TOLERANCE = 2e-4
# As a share of the largest weight: each of up to six updates also rounds it by half an ulp.
ROUNDING = 6 * 2.0**-24


def weight_errors(folder, trainer):
    """Each saved tensor's distance from the replay's, as a share of the distance allowed."""
    saved = load_file(folder / "model.safetensors")
    expected = dict(trainer.model.named_parameters())
    assert saved.keys() == expected.keys()
    errors = {}
    for name, weight in expected.items():
        change = (weight - trainer.start[name]).abs().max()
        allowed = CHANGE_TOLERANCE * change + ROUNDING * weight.abs().max() + 1e-30
        errors[name] = ((saved[name] - weight).abs().max() / allowed).item()
    return errors


def assert_run_matches(replay):
    """Plays the replay and compares every metric of every step, then the final weights."""
    run = replay.play().run
    for reported, expected in zip(run.metrics, replay.metrics, strict=True):
        for key, value in expected.items():
            # Means and sums of log-probabilities, each good to 1e-5. The rate is plain arithmetic.
            margin = {"rel": 1e-6} if key == "train/lr" else {"rel": 1e-4, "abs": 1e-4}
            assert reported[key] == pytest.approx(value, **margin), (key, reported["step"])
    for name, trainer in replay.trainers.items():
        errors = weight_errors(run.folder / name, trainer)
        assert all(error <= 1 for error in errors.values()), (name, errors)
    return replay
