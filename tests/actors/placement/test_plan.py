"""`troupe check`, and the plans that it makes for machines that are not here."""

import json
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from support.training_checks import PAIRS

pytest_plugins = ["support.fixtures"]

LONG = ["batch_size=256", "data.max_length=2048", "generator.max_new_tokens=1024"]
ROLES = ["policy", "reference", "reward", "critic", "generator"]


@pytest.fixture
def check(troupe, llamas):
    """The JSON for five actors of one size, with `actors` by role and the messages as `stderr`."""

    def run(*words, size="1B", gpus=1, memory=80, status=0):
        model = llamas[size]
        models = [f"policy={{model: {model}, init: pretrained}}", "reward=null"]
        models += [f"reward.model={model.with_name('judge')}"]
        machine = ["--gpus", gpus, "--gpu-memory", memory] if gpus else []
        arguments = ["configs/ppo_tiny.yaml", *models, *LONG, *words, *machine, "--json"]
        result = troupe("check", *arguments, status=status)
        plan = json.loads(result.stdout)
        assert plan["fits"] == (status == 0)
        return plan | {"actors": {a["role"]: a for a in plan["actors"]}, "stderr": result.stderr}

    return run


def column(plan, key):
    return {role: actor[key] for role, actor in plan["actors"].items()}


def cards(plan):
    return {
        role: int(names[0].removeprefix("0:")) for role, names in column(plan, "devices").items()
    }


def test_with_lora_a_card_holds_the_base_once_and_no_state_for_it(check):
    words = ["policy.lora.rank=8", "critic.lora.rank=8"]
    whole, plan = check(), check(*words)
    base = 2 * whole["actors"]["policy"]["parameters"]  # In bf16.
    state = column(plan, "state_bytes")
    assert base < state["policy"] < 1.2 * base  # Against 9 times, when all of it trains.
    assert state["reference"] == 0
    assert max(state["critic"], state["generator"]) < 0.2 * base
    for role in ("reference", "critic", "generator"):
        assert plan["actors"][role]["shares_base_of"] == "policy"

    apart = check(*words, "policy.devices=0", "critic.devices=1", "reference.devices=1", gpus=2)
    assert apart["actors"]["reference"]["state_bytes"] == pytest.approx(base, rel=1e-3)
    assert apart["actors"]["critic"]["shares_base_of"] == "reference"
    other_type = check(*words, "reference.precision=fp16")
    assert "shares_base_of" not in other_type["actors"]["reference"]


def test_it_counts_rows_marks_trained_tokens_and_writes_nothing(troupe, zoo, tmp_path):
    rows = [PAIRS[1], PAIRS[0] | {"rejected": PAIRS[0]["chosen"]}, {"prompt": 3}, PAIRS[2]]
    data = tmp_path / "pairs.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows) + "{broken\n")
    words = ["check", "configs/dpo.yaml", f"data.train={data}", f"output={tmp_path / 'run'}"]
    words += [f"policy.model={zoo.language_model('gpt2')}", "data={split: null, chat: auto}"]
    assert "pairs.jsonl:3" in troupe(*words, status=2).stderr

    words += ["data.on_invalid=skip"]
    report, text = json.loads(troupe(*words, "--json").stdout), troupe(*words).stdout
    assert [report["data"][key] for key in ("rows", "used", "dropped")] == [5, 2, 3]
    assert [actor["role"] for actor in report["actors"]] == ["policy", "reference"]
    assert report["sample"]["text"] == f"{rows[0]['prompt']}[[{rows[0]['chosen']}<EOS>]]"
    assert report["sample"]["text"] in text and f"[[{rows[0]['rejected']}<EOS>]]" in text
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nodes 0", "--nodes must be an integer"),
        ("--tflops fast", "--tflops must be a number"),
        ("--gpus 2 critic.devices=1:0", "critic.devices: there is no node 1"),
        ("--gpus 1.5", "--gpus must be an integer"),
        ("--gpu-memory 80GB", "--gpu-memory must be a number"),
        ("--gpus 2 critic.devices=2", "critic.devices: there is no GPU 2"),
        ("--gpus 2 generator.devices=1-2", "generator.devices: there is no GPU 2"),
        ("device=cpu precision=fp16", "fp16 needs a GPU"),
        ("--gpus 1 precision=fp16 generator.device=cpu", "set generator.precision=fp32"),
        ("--gpus 1 generator.cache_tokens=2 generator.max_new_tokens=40", "hold one sequence"),
    ],
)
def test_bad_requests_exit_2(troupe, words, message):
    assert message in troupe("check", "configs/ppo_tiny.yaml", *words.split(), status=2).stderr


def test_state_is_what_the_parameters_of_transformers_need(check, llamas):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(llamas["70B"]))
    count = sum(weight.numel() for weight in model.parameters())
    on_gpus, on_cpu = check(size="70B", gpus=8, status=2), check(size="70B", gpus=0, status=2)
    # bf16 weights, and fp32 master weights, gradients and two moments. The policy's weights
    # are the published copy, which counts with the generator that maps it.
    for plan, trained, frozen in [(on_gpus, 2 + 4 * 4, 2), (on_cpu, 4 * 4, 4)]:
        assert plan["actors"]["policy"]["parameters"] == count
        state = column(plan, "state_bytes")
        assert state["policy"] == pytest.approx((trained - frozen) * count, rel=1e-4)
        assert state["reference"] == state["generator"] == pytest.approx(frozen * count, rel=1e-4)
    assert "no layouts were found that fit on these 8 GPUs" in on_gpus["stderr"]
    assert "optimizer.name=sgd" in on_cpu["stderr"]


def test_the_default_placement_uses_every_card(check):
    assert set(cards(check(memory=200)).values()) == {0}
    for gpus, others in {2: [1, 1, 1], 3: [1, 2, 2], 8: [1, 2, 3]}.items():
        placed = cards(check(gpus=gpus))
        assert placed["policy"] == placed["generator"] == 0
        assert [placed[role] for role in ("critic", "reference", "reward")] == others
    named = cards(check("generator.devices=2", "critic.devices=0", gpus=3))
    assert named["policy"] == named["generator"] == 2 and named["critic"] == 0


def test_the_generator_takes_a_spare_card_when_memory_needs_it(check):
    plan = check(gpus=5, memory=40)
    assert sorted(cards(plan).values()) == [0, 1, 2, 3, 4]
    assert set(column(plan, "offload").values()) == {"none"}


def test_sizes_give_way_before_anything_is_offloaded(check):
    roomy, tight, tighter = (check(memory=memory) for memory in (200, 80, 48))
    assert roomy["actors"]["policy"]["micro_batch_tokens"] == 16384
    generator = roomy["actors"]["generator"]
    assert generator["max_sequences"] == 256 and generator["cache_tokens"] == 256 * 1040
    assert tight["actors"]["policy"]["micro_batch_tokens"] < 16384
    assert set(column(tight, "offload").values()) == {"none"}

    sleepers = [actor for actor in tighter["actors"].values() if actor["offload"] == "idle"]
    moved = sum(actor["state_bytes"] for actor in sleepers if actor["role"] != "generator")
    extra = tighter["host"]["planned_bytes"] - tight["host"]["planned_bytes"]
    assert extra == moved > 0


def test_micro_batches_are_no_larger_than_a_request(check):
    plan = check("batch_size=2", "data.eval=null", "rl.samples_per_prompt=3", memory=200)
    assert plan["actors"]["policy"]["micro_batch_tokens"] == 6 * plan["data"]["longest"]


@pytest.mark.parametrize(
    "remedy",
    ["policy.recompute=true", "policy.micro_batch_tokens=", "offload=idle", "cache_tokens=", "sgd"],
)
def test_advice_gives_the_figure_that_following_it_gives(check, remedy):
    fixed = [f"{role}={{offload: none, micro_batch_tokens: 8192}}" for role in ROLES]
    fixed += ["generator.cache_tokens=200000"]
    lines = check(*fixed, memory=10, status=2)["stderr"].splitlines()
    (line,) = (line for line in lines if remedy in line)
    figure, settings = line.split(" GB with ")
    followed = check(*fixed, *settings.split(), memory=10, status=2)
    assert followed["gpus"][0]["planned_bytes"] / 1e9 == pytest.approx(float(figure), abs=0.005)


def test_any_plan_that_is_accepted_fits_and_keeps_what_was_set(check):
    rng = random.Random(0)
    for _ in range(25):
        gpus, memory, role = rng.randint(1, 4), rng.uniform(45, 120), rng.choice(ROLES)
        gpu = rng.randrange(gpus)
        own = f"{role}={{devices: {gpu}, micro_batch_tokens: 1500}}"
        plan = check(own, f"batch_size={rng.choice([1, 40, 2000])}", gpus=gpus, memory=memory)
        assert cards(plan)[role] == gpu and plan["actors"][role]["micro_batch_tokens"] == 1500
        for card in plan["gpus"]:
            here = [a for a in plan["actors"].values() if a["devices"] == [f"0:{card['gpu']}"]]
            awake = sum(a["bytes_per_rank"] for a in here if a["offload"] == "none")
            turn = max((a["bytes_per_rank"] for a in here if a["offload"] == "idle"), default=0)
            assert awake + turn <= card["planned_bytes"] <= card["available_bytes"] < memory * 1e9


def test_advice_to_give_the_policy_a_card_counts_what_the_generator_leaves_on_it(check):
    least = [f"{role}.micro_batch_tokens=1" for role in ("policy", "critic", "reference", "reward")]
    alone = check(*least, "policy.devices=0", "generator.devices=4", gpus=5)["gpus"][0]
    crowded = check(*least, *(f"{role}.offload=none" for role in ROLES), memory=30, status=2)
    assert f"{alone['planned_bytes'] / 1e9:.2f} GB with the policy alone" in crowded["stderr"]


def gpus_of(plan, role):
    return [int(name.removeprefix("0:")) for name in plan["actors"][role]["devices"]]


def test_cpu_replicas_divide_the_cores_and_map_one_copy_of_each_version(troupe):
    def plan(*words):
        words = ["check", "configs/ppo_tiny.yaml", "device=cpu", "--json", *words]
        report = json.loads(troupe(*words, env={"OMP_NUM_THREADS": "2"}).stdout)
        return report["host"]["planned_bytes"], {a["role"]: a for a in report["actors"]}

    (one, alone), (none, absent) = plan("generator.threads=1"), plan("generator.replicas=0")
    three, actors = plan("generator.replicas=3")
    copy = alone["generator"]["state_bytes"]
    each = alone["generator"]["bytes_per_rank"] - copy
    assert copy >= 4 * alone["policy"]["parameters"]
    assert (three - one, one - none) == (2 * each, each)
    assert [actors["generator"][key] for key in ("replicas", "threads")] == [3, 1]
    assert absent["generator"]["replicas"] == 0 and actors["policy"]["replicas"] == 1
    # With one version, the policy trains it in place. With three, it needs weights of its own.
    assert plan("generator.threads=1", "rl.max_staleness=2")[0] - one == 3 * copy


def test_replicas_spread_over_the_cards_and_those_apart_copy_the_weights(check):
    one, plan = check(gpus=8), check("generator.replicas=3", "reference.replicas=2", gpus=8)
    taken = [gpu for role in ROLES for gpu in gpus_of(plan, role)]
    assert sorted(taken) == [0, *range(7)] and gpus_of(plan, "generator") == [0, 1, 2]
    # The first maps the policy's copy, which counts as its own, so all three take the same.
    each = one["actors"]["generator"]["bytes_per_rank"]
    assert plan["gpus"][1]["planned_bytes"] == pytest.approx(each, rel=1e-4)
    process = each - sum(one["actors"]["generator"][f"{k}_bytes"] for k in ("state", "work"))
    assert plan["gpus"][0]["planned_bytes"] - one["gpus"][0]["planned_bytes"] == 2 * process
    named = check("generator={replicas: 5, devices: [3, '0:1-2']}", gpus=4)
    assert gpus_of(named, "generator") == [3, 1, 2, 3, 1]


def test_the_fullest_card_sizes_the_cache_of_all_replicas(check):
    away = [f"{role}.devices=1" for role in ("critic", "reference", "reward")]
    for devices in ([0, 2], [2, 0]):
        words = [*away, "policy.devices=0", f"generator={{replicas: 2, devices: {devices}}}"]
        plan = check(*words, "policy.offload=none", "generator.offload=none", gpus=3, memory=40)
        assert 0 < plan["actors"]["generator"]["cache_tokens"] < 256 * 1040


def test_generators_that_run_ahead_get_their_own_cards(check):
    plan = check("rl.max_staleness=1", "generator.replicas=2", gpus=4)
    others = {gpu for role in ROLES[:-1] for gpu in gpus_of(plan, role)}
    assert gpus_of(plan, "generator") == [1, 2] and others == {0, 3}
    beside = check("rl.max_staleness=2", memory=200)
    listening = check("rl.max_staleness=2", "cluster.listen=127.0.0.1:0", memory=200)
    weights = 2 * plan["actors"]["policy"]["parameters"]
    state = column(beside, "state_bytes")
    assert state["policy"] == pytest.approx((9 + 3) * weights, rel=1e-3)
    assert state["generator"] == pytest.approx(weights, rel=1e-3)
    on_host = listening["host"]["planned_bytes"] - beside["host"]["planned_bytes"]
    assert on_host == pytest.approx(3 * weights, rel=1e-3)


def test_a_role_without_replicas_is_sized_for_a_card_and_takes_none_of_it(check):
    plan = check("generator.replicas=0", "reference.replicas=0", memory=200)
    generator = plan["actors"]["generator"]
    assert (generator["device"], generator["devices"]) == ("cuda", [])
    assert generator["cache_tokens"] == 256 * 1040
    here = sum(a["bytes_per_rank"] * a["replicas"] for a in plan["actors"].values())
    assert plan["gpus"][0]["planned_bytes"] == here


def test_advice_names_the_most_replicas_that_fit(check):
    fixed = [f"{role}={{offload: none, micro_batch_tokens: 2048}}" for role in ROLES]
    lines = check(*fixed, "reference.replicas=40", status=2)["stderr"].splitlines()
    (line,) = (line for line in lines if "reference.replicas=" in line)
    most = int(line.split("=")[1])
    assert most > 1 and check(*fixed, f"reference.replicas={most}")
    check(*fixed, f"reference.replicas={most + 1}", status=2)
