"""What a run writes, and what it refuses to touch or to start with."""

import json
import shutil
from pathlib import Path

import pytest

from support.commands import parse_lines

TINY_MODEL = Path(__file__).resolve().parents[3] / "configs" / "tiny_model"


@pytest.fixture
def tiny(troupe, tmp_path):
    def run(*overrides, status=0):
        output = f"output={tmp_path / 'run'}"
        return troupe("run", "configs/ppo_tiny.yaml", output, *overrides, status=status).stderr

    return run


def rows(path):
    return parse_lines(path.read_text())


@pytest.mark.unsanitized
def test_the_tiny_recipe_learns_its_rule(tiny, troupe, tmp_path):
    assert "warning" not in tiny()
    metrics = rows(tmp_path / "run" / "metrics.jsonl")
    assert [row["step"] for row in metrics] == list(range(len(metrics)))
    assert all(row["train/logprob_gap"] == 0 for row in metrics[1:])
    assert metrics[1]["train/reward"] < 0.1
    assert sum(row["train/reward"] for row in metrics[-5:]) / 5 > 0.9
    reply = troupe("generate", tmp_path / "run", "--prompt", "the cat", "temperature=0").stdout
    assert reply.endswith(" good\n")


def test_metrics_samples_and_logs(tiny, tmp_path):
    tiny("steps=5", "batch_size=6", "eval.every=2", "eval.max_rows=3", "logging.samples=2")
    folder = tmp_path / "run"
    metrics = rows(folder / "metrics.jsonl")
    assert not any(key.startswith("train/") for key in metrics[0])
    assert [row["step"] for row in metrics if "eval/reward" in row] == [0, 2, 4, 5]
    assert metrics[0]["eval/kl"] == 0
    names = {
        "train": "loss value_loss grad_norm lr reward kl entropy length truncated clip_fraction",
        "time": "step generate score update sync",
        "perf": "tokens_per_second flops_per_second",
    }
    assert {f"{s}/{name}" for s in names for name in names[s].split()} <= set(metrics[1])

    samples, held_out = rows(folder / "samples.jsonl"), rows(folder / "eval_samples.jsonl")
    assert [row["step"] for row in samples] == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert [row["step"] for row in held_out] == [step for step in (0, 2, 4, 5) for _ in range(3)]
    fields = "step prompt response prompt_ids response_ids logprobs reward label finish"
    assert set(samples[0]) == set(held_out[0]) == set(fields.split())
    logs = {"scheduler", "policy", "reference", "reward", "critic", "generator"}
    assert {path.stem for path in (folder / "logs").iterdir()} == logs


def test_evaluation_leaves_training_alone(tiny, tmp_path):
    weights = []
    for evaluation in ("eval.every=1", "data.eval=null"):
        tiny("steps=3", "batch_size=4", "reward.pattern=a", "resume=never", evaluation)
        weights.append((tmp_path / "run" / "model" / "model.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_labels_stay_with_their_rows(tiny, tmp_path):
    words = ["cat", "dog", "bird", "fish", "good", "bad"]
    data = tmp_path / "labelled.jsonl"
    data.write_text("".join(json.dumps({"prompt": f"a {w}", "label": w}) + "\n" for w in words))
    rule = ["reward={rule: exact, pattern: null}", "generator.max_new_tokens=1"]
    tiny("steps=4", f"data={{train: {data}, eval: null}}", "logging.samples=all", *rule)
    samples = rows(tmp_path / "run" / "samples.jsonl")
    assert all(row["prompt"] == f"a {row['label']}" for row in samples)
    assert all(row["reward"] == (row["response"].strip() == row["label"]) for row in samples)
    assert any(row["reward"] for row in samples)


def test_an_earlier_run_is_never_overwritten(tiny, tmp_path):
    tiny("steps=2", "batch_size=2")
    earlier = (tmp_path / "run" / "metrics.jsonl").read_text()
    assert "resume=never" in tiny("steps=1", status=2)
    assert "would move" in tiny("resume=never", f"policy.model={tmp_path / 'run'}", status=2)
    tiny("steps=1", "batch_size=2", "resume=never")
    assert (tmp_path / "run.old-1" / "metrics.jsonl").read_text() == earlier


def test_a_users_own_files_are_left_alone(tiny, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.yaml").write_text("# mine\n")
    assert "config.yaml that no run wrote" in tiny("resume=never", status=2)
    assert (tmp_path / "run" / "config.yaml").read_text() == "# mine\n"


def test_a_failed_start_does_not_block_the_next(tiny, tmp_path):
    broken = shutil.copytree(TINY_MODEL, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"\x10" + bytes(7) + b"{")
    errors = tiny(f"policy={{model: {broken}, init: pretrained}}", status=2)
    assert "model.safetensors" in errors
    tiny("steps=1", "batch_size=2")


@pytest.mark.parametrize("steps", [1, 50])
def test_diverging_weights_stop_the_run(tiny, tmp_path, steps):
    settings = ["policy.lr=1e15", "reward.pattern=a", "batch_size=8", "data.eval=null"]
    errors = tiny(f"steps={steps}", *settings, status=1)
    assert "NaN" in errors or "not finite" in errors
    assert not (tmp_path / "run" / "model").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy.lrr=1", "policy.lr"),
        ("data.train=absent.jsonl", "absent.jsonl"),
        ("generator.max_new_tokens=64", "the models take at most 64"),
        ("generator.stop_token_ids=[24]", "token id 24"),
        ("generator={cache_tokens: 16, max_new_tokens: 30}", "cache_tokens"),
        ("reward.pattern=(a", "pattern"),
        (
            f"reward={{rule: null, pattern: null, model: {TINY_MODEL}, init: random}}",
            "reward model",
        ),
        ("generator.temperature=1e-40", "temperature must be"),
        ("output=LICENSE/run", "LICENSE"),
    ],
)
def test_bad_input_exits_2_before_training(tiny, tmp_path, override, message):
    assert message in tiny(override, status=2)
    metrics = tmp_path / "run" / "metrics.jsonl"
    assert not metrics.exists() or not metrics.read_text()


def test_a_reference_with_another_tokenizer_is_refused(tiny, tmp_path):
    other = shutil.copytree(TINY_MODEL, tmp_path / "other")
    tokenizer = other / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"cat"', '"cow"'))
    errors = tiny(f"reference={{model: {other}, init: random}}", status=2)
    assert "another tokenizer" in errors


def test_a_model_far_too_large_is_refused_before_it_loads(tiny, tmp_path):
    huge = shutil.copytree(TINY_MODEL, tmp_path / "huge")
    config = json.loads((huge / "config.json").read_text())
    config |= {"hidden_size": 65536, "intermediate_size": 262144, "num_hidden_layers": 200}
    config["num_attention_heads"] = 512
    (huge / "config.json").write_text(json.dumps(config))
    assert "choose a smaller model" in tiny(f"policy.model={huge}", status=2)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (["data.max_prompt_length=2"], "dropped"),
        (["rl.critic_warmup=1"], "the policy will not change"),
        (["algorithm=remax", "generator.temperature=0"], "its own baseline"),
    ],
)
def test_warnings_reach_the_log(tiny, tmp_path, overrides, warning):
    assert warning in tiny("steps=1", "batch_size=2", *overrides)
    assert warning in (tmp_path / "run" / "logs" / "scheduler.log").read_text()


def test_evaluation_has_its_own_sampling(tiny, troupe, tmp_path):
    tiny("steps=1", "batch_size=2", "eval.generator={temperature: 0, max_new_tokens: 11}")
    held_out = [row for row in rows(tmp_path / "run" / "eval_samples.jsonl") if row["step"] == 1]
    prompts = "".join(json.dumps(row) + "\n" for row in held_out)
    greedy = ["--input", "-", "temperature=0", "max_new_tokens=11"]
    printed = troupe("generate", tmp_path / "run", *greedy, stdin=prompts).stdout.splitlines()
    assert [json.loads(line)["logprobs"] for line in printed] == [r["logprobs"] for r in held_out]


def test_a_stop_string_may_be_a_special_token(tiny, tmp_path):
    tiny("steps=1", "generator.stop=<unk>", "logging.samples=all")
    replies = [row["response_ids"] for row in rows(tmp_path / "run" / "samples.jsonl")]
    assert any(ids[-1] == 1 for ids in replies)
    assert not any(1 in ids[:-1] for ids in replies)
