"""Held-out metrics, and rewards for texts past the reward model's limit."""

import json
import math

import pytest
import torch
from transformers import AutoTokenizer

from support.tiny_tokenizers import EOS, prompt_of
from support.torch_models import class_logits, load_classifier, load_language_model, reply_logprobs
from support.training_checks import EXAMPLES, PAIRS, PROMPTS, critic_free, dpo, offline, remax

pytest_plugins = ["support.fixtures"]


@torch.no_grad()
def test_dpo_evaluation_matches_pytorch(cli, zoo, tmp_path):
    start, held_out = zoo.language_model("llama"), tmp_path / "held_out.json"
    held_out.write_text(json.dumps(PAIRS[1:]))
    run = cli.train(PAIRS[:2], dpo(start, {"data.eval": held_out}))
    policy, reference = load_language_model(run.folder / "model"), load_language_model(start)
    encode = AutoTokenizer.from_pretrained(start).encode

    def logprobs(model, side):
        ids = [(encode(row["prompt"]), [*encode(row[side]), EOS]) for row in PAIRS[1:]]
        return [reply_logprobs(model, *pair) for pair in ids]

    def gains(side):
        both = zip(logprobs(policy, side), logprobs(reference, side), strict=True)
        return torch.stack([(new - old).sum() for new, old in both])

    margins = 0.1 * (gains("chosen") - gains("rejected"))
    expected = {
        "eval/loss": -torch.nn.functional.logsigmoid(margins).mean().item(),
        "eval/margin": margins.mean().item(),
        "eval/accuracy": (margins > 0).double().mean().item(),
        "eval/perplexity": math.exp(-torch.cat(logprobs(policy, "chosen")).mean()),
    }
    # Sums of some 20 log-probabilities, each good to 1e-5.
    assert {key: run.metrics[-1][key] for key in expected} == pytest.approx(expected, 1e-4, 1e-4)


@torch.no_grad()
def test_a_text_past_the_reward_models_limit_is_cut_and_counted(cli, zoo):
    judge = zoo.classifier("bert", max_position_embeddings=16)
    settings = remax(zoo.language_model("gpt2"), {"steps": 1, "reward.model": judge})
    run = cli.train([{"prompt": prompt_of(200)}], settings)
    assert "saw only the start of 8 samples" in run.stderr
    assert run.series("train/reward_inputs_cut") == [8]
    ids = AutoTokenizer.from_pretrained(judge).encode(
        prompt_of(200), truncation=True, max_length=16
    )
    expected = class_logits(load_classifier(judge), ids).item()
    assert run.samples[0]["reward"] == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def held_out(tmp_path):
    def write(rows):
        (tmp_path / "held_out.json").write_text(json.dumps(rows))
        return {"data.eval": tmp_path / "held_out.json", "eval.every": 1}

    return write


@torch.no_grad()
def test_sft_keeps_the_model_with_the_least_held_out_loss(cli, zoo, held_out):
    changes = {
        "steps": 8,
        "batch_size": 2,
        "policy.lr": 0.2,
        "checkpoint.best.metric": "eval/perplexity",
    }
    settings = offline("sft", zoo.language_model("llama"), held_out(EXAMPLES[2:]) | changes)
    run = cli.train(EXAMPLES[:2], settings)
    best = min(run.evaluations, key=lambda row: row["eval/perplexity"])
    assert 0 < best["step"] == run.metrics[-1]["eval/best_step"] < 8
    model = load_language_model(run.folder / "best")
    encode = AutoTokenizer.from_pretrained(run.folder / "best").encode
    ids = [(encode(row["prompt"]), [*encode(row["completion"]), EOS]) for row in EXAMPLES[2:]]
    loss = -torch.cat([reply_logprobs(model, *example) for example in ids]).mean()
    assert best["eval/perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)


@torch.no_grad()
def test_dpo_saves_and_scores_the_answers_of_its_latest_weights(cli, zoo, held_out):
    start = zoo.language_model("llama")
    changes = {"eval.answers": True, "reward.rule": "length", "generator.max_new_tokens": 6}
    run = cli.train(PAIRS, dpo(start, held_out(PAIRS[:3]) | changes))
    assert run.weight_bytes() == cli.train(PAIRS, dpo(start)).weight_bytes()
    assert [answer["step"] for answer in run.answers] == [step for step in range(4) for _ in "abc"]
    last = [(answer["prompt_ids"], answer["response_ids"]) for answer in run.answers[-3:]]
    policy, reference = load_language_model(run.folder / "model"), load_language_model(start)
    kl = sum((reply_logprobs(policy, *ids) - reply_logprobs(reference, *ids)).sum() for ids in last)
    assert run.metrics[-1]["eval/kl"] == pytest.approx(kl.item() / 3, abs=1e-4)
    lengths = [len(answer["response"]) for answer in run.answers[-3:]]
    assert run.metrics[-1]["eval/reward"] == pytest.approx(sum(lengths) / 3)


def test_sft_answers_need_no_reward(cli, zoo, held_out):
    changes = {"eval.answers": True, "eval.generator.temperature": 0, "generator.max_new_tokens": 4}
    run = cli.train(
        EXAMPLES, offline("sft", zoo.language_model("gpt2"), held_out(EXAMPLES[:1]) | changes)
    )
    [greedy] = cli.generate(run.folder, [EXAMPLES[0]["prompt"]], temperature=0, max_new_tokens=4)
    assert (run.answers[-1]["response_ids"], run.answers[-1]["reward"]) == (
        greedy["response_ids"],
        None,
    )
    assert not {"eval/reward", "eval/kl"} & run.metrics[-1].keys()


@torch.no_grad()
def test_a_run_stops_saves_and_evaluates_at_the_target_kl(cli, zoo, held_out):
    start = zoo.language_model("llama")
    changes = {"steps": 50, "rl.kl_coef": 0, "rl.kl_stop": 0.5, "eval.every": 0}
    run = cli.train(PROMPTS, critic_free("rloo", start, held_out(PROMPTS) | changes))
    *before, last = run.series("train/kl")
    assert max(before) < 0.5 <= last and "rl.kl_stop" in run.stderr
    assert run.weight_bytes() != (start / "model.safetensors").read_bytes()
    reference = load_language_model(start)
    replies = [
        reply_logprobs(reference, a["prompt_ids"], a["response_ids"]) for a in run.answers[-5:]
    ]
    assert run.metrics[-1]["eval/perplexity"] == pytest.approx(
        math.exp(-torch.cat(replies).mean()), 1e-4
    )


def test_a_step_whose_replies_are_all_left_out_changes_nothing(cli, zoo):
    never = {"reward.rule": "regex", "reward.pattern": "z{9}", "rl.drop_uniform_groups": True}
    settings = critic_free("grpo", zoo.language_model("llama"), never)
    run = cli.train(PROMPTS, settings)
    assert run.series("train/left_out") == [1, 1, 1] and "train/loss" not in run.metrics[0]
    assert run.stderr.count("every reply was left out") == 1
    assert run.weight_bytes() == cli.train(PROMPTS, settings | {"policy.lr": 0}).weight_bytes()
