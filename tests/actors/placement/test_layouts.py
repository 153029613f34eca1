"""What `troupe check` says of sharded actors."""

import json
import shlex

import pytest

LONG = ["batch_size=64", "data.max_length=1024", "generator.max_new_tokens=512"]


@pytest.fixture
def check(troupe, llamas):
    """The JSON, with `actors` by role."""

    def run(*words, size="1B", status=0):
        words = [f"policy.model={llamas[size]}", *LONG, *words, "--json"]
        plan = json.loads(troupe("check", "configs/ppo_tiny.yaml", *words, status=status).stdout)
        return plan | {"actors": {actor["role"]: actor for actor in plan["actors"]}}

    return run


@pytest.mark.parametrize(
    ("words", "cause", "nearest"),
    [
        ("policy.parallel.tensor=3", "does not divide the model's 2 key heads", "tensor=2"),
        ("generator.parallel.tensor=4", "does not divide", "generator.parallel.tensor=2"),
        ("critic.parallel.pipeline=4", "only 2 blocks", "data=2 critic.parallel.pipeline=2"),
        ("policy.parallel.virtual_stages=2", "needs a pipeline", "virtual_stages=1"),
        ("'policy.parallel={data: 2, pipeline: 2, zero: 3}'", "only with zero 0 or 1", "zero=1"),
        ("policy.parallel.zero=1", "there is only one", "policy.parallel.zero=0"),
        ("'reference.parallel={data: 2, zero: 2}'", "does not train", "zero=3"),
        ("--gpus 2 policy.parallel.data=4 policy.devices=0-1", "there are only 2", "data=2"),
    ],
)
def test_an_impossible_layout_is_refused_with_the_nearest_that_work(troupe, words, cause, nearest):
    words = ["check", "configs/ppo_tiny.yaml", *shlex.split(words)]
    reason, *offers = troupe(*words, status=2).stderr.splitlines()
    assert cause in reason and any(offer.endswith(nearest) for offer in offers)
    for offer in offers:
        troupe(*words, *offer.split())


def test_a_pipeline_rank_with_nothing_to_train_is_refused(troupe):
    words = ["check", "configs/ppo_tiny.yaml", "--gpus", "2", "policy.lora.rank=2"]
    words += ["policy.lora.targets=[layers.1.self_attn.q_proj]"]
    troupe(*words, "policy.parallel.tensor=2")
    refusal = troupe(*words, "policy.parallel.pipeline=2", status=2).stderr
    assert "no layer in the blocks of pipeline rank 0" in refusal


def test_a_run_is_refused_before_it_writes_anything(troupe, tmp_path):
    words = ["policy.parallel.context=4", f"output={tmp_path / 'run'}"]
    assert "nearest layouts" in troupe("run", "configs/ppo_tiny.yaml", *words, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_every_reward_model_must_suit_the_layout(troupe, llamas, tmp_path):
    judge = llamas["1B"].with_name("judge")
    for file in judge.iterdir():
        (tmp_path / file.name).write_text(file.read_text().replace('heads": 8', 'heads": 2'))
    sources = f"reward.sources=[{{model: {judge}}}, {{model: {tmp_path}, name: narrow}}]"
    words = ["reward=null", sources, "reward.parallel.tensor=4", "--gpus", 4]
    assert "2 key heads" in troupe("check", "configs/ppo_tiny.yaml", *words, status=2).stderr


def test_state_falls_with_the_ranks_that_split_it(check):
    def policy(*words):
        return check("algorithm=remax", "--gpus", 4, "--gpu-memory", 200, *words)["actors"][
            "policy"
        ]

    count = policy("generator.precision=fp16")["parameters"]
    # Two bytes of weight, four of gradient, and twelve of master weight and moments.
    for layout, each in [
        ("data: 4, zero: 1", 2 + 4 + 12 / 4),
        ("data: 2, context: 2, zero: 2", 2 + 16 / 4),
        ("data: 4, zero: 3", 18 / 4),
        ("tensor: 4", 18 / 4),
        ("tensor: 2, pipeline: 2", 18 / 4),
    ]:
        sharded = policy(f"policy.parallel={{{layout}}}", "generator.precision=fp16")
        assert sharded["state_bytes"] == pytest.approx(each * count, rel=1e-3), layout
        assert sharded["bytes_per_rank"] == max(sharded["bytes_by_rank"])
        assert sharded["devices"] == ["0:0", "0:1", "0:2", "0:3"]
        # Its part of the published weights, in fp32, and the process.
        assert sharded["host_bytes"] == pytest.approx(count + 0.55e9, rel=1e-2)


def test_an_offloaded_optimizer_counts_on_the_host(troupe, check):
    words = ["policy.ema=0.9", "--gpus", 2]
    kept, moved = (check(*words, f"policy.offload={where}") for where in ("none", "optimizer"))
    count = kept["actors"]["policy"]["parameters"]
    saved = kept["actors"]["policy"]["state_bytes"] - moved["actors"]["policy"]["state_bytes"]
    added = moved["host"]["planned_bytes"] - kept["host"]["planned_bytes"]
    assert saved == added == pytest.approx(12 * count, rel=1e-3)
    on_cpu = troupe("check", "configs/ppo_tiny.yaml", "policy.offload=optimizer")
    assert "not used on the CPU: policy.offload" in on_cpu.stderr


def test_suggested_layouts_fit_and_have_the_estimate_that_was_promised(check):
    words = ["cluster.launcher=slurm", "critic.devices=1:0", "--nodes", 2, "--gpus", 3]
    words += ["--gpu-memory", 15]
    suggestion = check(*words, status=2)["suggestion"]
    plan = check(*words, *suggestion["overrides"])
    assert plan["fits"] and plan["estimate"]["step_seconds"] == suggestion["step_seconds"]
    assert plan["actors"]["policy"]["ranks"] > 1 and len(plan["nodes"]) == 2
    assert all(card["planned_bytes"] <= card["available_bytes"] for card in plan["gpus"])


def test_estimates_follow_the_stated_speeds(check):
    words = ["cluster.launcher=slurm", "policy.parallel.data=2", "--nodes", 2, "--gpus", 1]
    slow, fast = (check(*words, "--network-speed", speed)["estimate"] for speed in (1, 2))
    gradients = slow["actors"][0]["traffic_bytes"]["gradients"]
    assert slow["step_seconds"] - fast["step_seconds"] == pytest.approx(gradients / 2e9)
