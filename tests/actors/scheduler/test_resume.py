"""Whether and where a run goes on, and that it then equals an unbroken one."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from support.watched_runs import ROOT, TINY_RUN, count_rows, read_rows, wait_until

TINY_MODEL = ROOT / "configs" / "tiny_model"
PROMPTS = ROOT / "configs" / "data" / "tiny_prompts.jsonl"
WORDS = ["cat", "dog", "bird", "fish", "good", "bad"]
LOGS = ["metrics.jsonl", "samples.jsonl", "eval_samples.jsonl"]


@pytest.fixture
def tiny(troupe, tmp_path):
    def run(*overrides, name="run", status=0, stdin=None):
        output = f"output={tmp_path / name}"
        return troupe(*TINY_RUN, output, *overrides, status=status, stdin=stdin).stderr

    return run


@pytest.fixture(scope="module")
def whole(troupe, tmp_path_factory):
    """Four steps, with a checkpoint after the second and the last. No test writes to it."""
    folder = tmp_path_factory.mktemp("whole") / "run"
    troupe(*TINY_RUN, f"output={folder}", "checkpoint.every=2")
    return folder


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def results(folder):
    """All that must not depend on restarts."""
    found = {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("*/*.safetensors")
    }
    for name in LOGS:
        rows = read_rows(folder, name) if (folder / name).exists() else []
        found[name] = [
            {key: value for key, value in row.items() if not key.startswith(("time/", "perf/"))}
            for row in rows
        ]
    return {name: value for name, value in found.items() if not name.startswith("checkpoint")}


def snapshot(folder):
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*")}


def warnings(said):
    """But those of long replies, which a reward for length brings about."""
    return [line for line in said.splitlines() if "warning: " in line and "truncated" not in line]


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("checkpoint-*"))


def record(folder):
    return json.loads((folder / "run.json").read_text())


def lose_after(folder, step):
    """Leaves what a kill would, had it come before any later save."""
    for path in folder.glob("checkpoint-*"):
        if int(path.name.split("-")[1]) > step:
            shutil.rmtree(path)
    shutil.rmtree(folder / "model")


def write_prompts(path, n):
    rows = [{"prompt": f"{WORDS[i % 6]} {WORDS[i // 6]}"} for i in range(n)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    "settings",
    [
        ["policy.ema=0.9", "rl.kl_target=0.01", "rl.kl_horizon=8", "policy.schedule.warmup=7"],
        ["policy.lora.rank=2", "critic.lora.rank=2", "rl.max_staleness=1"],
    ],
)
def test_ten_steps_equal_five_and_five(tiny, tmp_path, settings):
    settings = [*settings, "critic.save=true", "eval.every=5", "checkpoint.best.metric=eval/reward"]
    tiny(*settings, "steps=10", name="whole")
    tiny(*settings, "steps=5")
    assert not warnings(tiny(*settings, "steps=10"))
    expected = results(tmp_path / "whole")
    assert {"model", "critic", "best"} < {name.split("/")[0] for name in expected}
    assert results(tmp_path / "run") == expected
    if "rl.kl_target=0.01" in settings:
        rows = expected["metrics.jsonl"]
        assert all(rows[5][key] != rows[7][key] for key in ("train/kl_coef", "train/lr"))


@pytest.mark.parametrize("n_rows", [10, 12])
def test_a_run_resumes_from_every_step(tiny, tmp_path, n_rows):
    data = f"data={{train: {write_prompts(tmp_path / 'rows.jsonl', n_rows)}, eval: null}}"
    settings = [data, "steps=null", "epochs=3", "algorithm=reinforce_pp", "rl.kl_coef=0"]
    tiny(*settings, "checkpoint={every: 1, keep: all}", name="whole")
    expected = results(tmp_path / "whole")
    assert len(expected["samples.jsonl"]) == 3 * n_rows
    for step in range(1, len(expected["metrics.jsonl"])):
        lose_after(shutil.copytree(tmp_path / "whole", tmp_path / str(step)), step)
        assert f"checkpoint-{step}\n" in tiny(*settings, name=str(step))
        assert results(tmp_path / str(step)) == expected


def test_more_epochs_skip_no_row_after_a_short_step(tiny, tmp_path):
    data = f"data={{train: {write_prompts(tmp_path / 'rows.jsonl', 10)}, eval: null}}"
    tiny(data, "steps=null", "epochs=3", name="whole")
    for epochs in 1, 2, 3:
        tiny(data, "steps=null", f"epochs={epochs}")
    tiny(data, "steps=null", "epochs=3")
    order = [
        [row["prompt"] for row in read_rows(tmp_path / name, "samples.jsonl")]
        for name in ("run", "whole")
    ]
    assert order[0] == order[1]
    assert "past that" in tiny(data, "steps=null", "epochs=2.8", status=2)


def test_torn_and_later_rows_go(tiny, whole, folder):
    lose_after(folder, 2)
    for name, tail in zip(LOGS, [b'{"step": 1', b"\0\0\0\n\0", b'{"step": 2}'], strict=True):
        with (folder / name).open("ab") as file:
            file.write(tail)
    tiny()
    assert results(folder) == results(whole)


def test_a_change_is_refused_by_name_and_nothing_is_touched(tiny, folder):
    before = snapshot(folder)
    said = tiny("seed=1", "policy.lr=0.5", "generator.temperature=0.5", "data.eval=null", status=2)
    listed = [line.strip() for line in said.splitlines() if line.startswith("  ") and ": " in line]
    assert listed[-4:-1] == [
        "seed: 0 -> 1",
        "policy.lr: 0.003 -> 0.5",
        "generator.temperature: 1 -> 0.5",
    ]
    assert "tiny_prompts_held_out.jsonl are missing" in listed[-1]
    for choice in "force", "never", folder / "checkpoint-4":
        assert f"resume={choice}" in said
    assert "past that" in tiny("steps=3", "resume=force", status=2)
    assert snapshot(folder) == before


def test_placement_logging_and_paths_are_free(tiny, whole, folder, tmp_path):
    lose_after(folder, 2)
    model = shutil.copytree(TINY_MODEL, tmp_path / "model")
    (model / "README.md").write_text("No run reads this.")
    said = tiny(
        f"policy.model={model}",
        f"data.train={shutil.copy(PROMPTS, tmp_path / 'renamed.jsonl')}",
        *["threads=2", "generator={replicas: 2, max_sequences: 1}", "policy.recompute=true"],
        *["logging.trace=true", "cluster.max_restarts=1", "checkpoint={keep: 1, minutes: 1}"],
    )
    assert not warnings(said) and results(folder) == results(whole)
    assert record(folder)["changes"] == []
    said = tiny("steps=5", "policy.micro_batch_tokens=20", "critic.micro_batch_tokens=20")
    assert len(warnings(said)) == said.count("rounding may differ") == 1


def test_a_decaying_schedule_stretches(tiny, tmp_path):
    tiny("policy.schedule.name=linear", "steps=2")
    assert "stretches from 2 steps to 4" in tiny("policy.schedule.name=linear")
    rates = [row["train/lr"] for row in read_rows(tmp_path / "run")[1:]]
    assert rates == pytest.approx([3e-3, 1.5e-3, 1.5e-3, 0.75e-3])


def test_edited_added_and_missing_files_are_refused(tiny, tmp_path):
    model, shards = shutil.copytree(TINY_MODEL, tmp_path / "model"), tmp_path / "shards"
    shards.mkdir()
    for name in "a", "b":
        write_prompts(shards / f"{name}.jsonl", 4)
    reward = tmp_path / "reward.py"
    reward.write_text("def score(completions, **_):\n    return [len(c) for c in completions]\n")
    settings = [f"policy.model={model}", f"data.train={shards}/*.jsonl", "steps=1"]
    settings.append(f"reward={{rule: null, python: '{reward}:score'}}")
    tiny(*settings)
    for path in shards / "a.jsonl", model / "config.json", reward:
        path.write_text(path.read_text().replace("cat", "dog") + "\n")
    (shards / "b.jsonl").rename(shards / "c.jsonl")
    lines = tiny(*settings, status=2).split("would affect:\n")[1].splitlines()[:-1]
    assert lines == [
        f"  policy.model: {model}/config.json was edited",
        f"  data.train.0: {shards}/a.jsonl was edited",
        f"  data.train.0: {shards}/c.jsonl was added",
        f"  data.train.0: {shards}/b.jsonl is missing",
        f"  reward.python.0: {reward} was edited",
    ]


def test_rows_from_a_pipe_are_compared_too(tiny):
    rows = PROMPTS.read_text()
    tiny("data.train=/dev/stdin", "steps=1", stdin=rows)
    assert "resuming" in tiny("data.train=/dev/stdin", "steps=2", stdin=rows)
    assert "have changed" in tiny(
        "data.train=/dev/stdin", stdin=rows.replace("cat", "dog"), status=2
    )


def test_force_goes_on_and_records_the_change(tiny, whole, folder):
    assert "policy.lr: 0.003 -> 0.5" in tiny("policy.lr=0.5", "steps=5", "resume=force")
    rows = read_rows(folder)
    assert rows[:5] == read_rows(whole) and rows[5]["train/lr"] == 0.5
    changes = [{"step": 4, "by": "force", "what": ["policy.lr: 0.003 -> 0.5"]}]
    assert record(folder)["changes"] == record(folder / "checkpoint-5")["changes"] == changes
    assert "0.003 -> 0.5" in (folder / "logs" / "scheduler.log").read_text()
    assert not warnings(tiny("policy.lr=0.5", "steps=5"))


def test_a_forced_change_that_trains_nothing_is_not_recorded(tiny, whole, folder):
    for change, status in (["policy.lr=0.5"], 0), (["policy.lora.rank=2", "steps=5"], 2):
        tiny(*change, "resume=force", status=status)
        assert record(folder) == record(whole)
        assert (folder / "config.yaml").read_text() == (whole / "config.yaml").read_text()


def test_an_edited_reward_script_is_asked_again(tiny, tmp_path):
    script = tmp_path / "reward.py"
    code = "import json, sys\nfor line in sys.stdin:\n"
    code += "    print(json.dumps({'id': json.loads(line)['id'], 'score': %d}), flush=True)\n"
    settings = [f"reward={{rule: null, command: [{sys.executable}, {script}]}}", "steps=2"]
    script.write_text(code % 1)
    tiny(*settings, "checkpoint.every=1")
    lose_after(tmp_path / "run", 1)
    script.write_text(code % 2)
    tiny(*settings, "resume=force")
    assert [row["train/reward"] for row in read_rows(tmp_path / "run")[1:]] == [1, 2]


def test_the_saved_config_continues_the_run(tiny, troupe, folder, tmp_path):
    tiny("resume=never", "steps=1")
    assert "resuming" in troupe("run", folder / "config.yaml", "steps=2").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "run.old-1"]
    edited = (folder / "config.yaml").read_text().replace("seed: 0", "seed: 1")
    (folder / "config.yaml").write_text(edited)
    assert "seed: 0 -> 1" in troupe("run", folder / "config.yaml", status=2).stderr


def test_a_saved_config_that_is_out_of_place_says_so(troupe, whole, folder, tmp_path):
    config = folder / "config.yaml"
    said = troupe("run", config, "policy.model=./absent", cwd=tmp_path, status=2).stderr
    assert f"was started in {ROOT}," in said
    assert f"output is {whole};" in said and f"pass output={folder}\n" in said
    assert not warnings(troupe("run", config, f"output={folder}").stderr)


def test_a_fork_leaves_its_parent_alone_and_resumes_itself(tiny, whole, folder, tmp_path):
    before, fork = snapshot(folder), tmp_path / "fork"
    source = f"resume={folder / 'checkpoint-2'}"
    tiny(source, name="same")
    assert results(tmp_path / "same") == results(whole)

    tiny(source, "policy.lr=0.5", "steps=3", name="fork")
    assert read_rows(fork)[:3] == read_rows(whole)[:3] and read_rows(fork)[3]["train/lr"] == 0.5
    assert [(c["step"], c["by"]) for c in record(fork)["changes"]] == [(2, "fork")]
    assert yaml.safe_load((fork / "config.yaml").read_text())["resume"] == source.split("=")[1]
    assert "seed: 0 -> 1" in tiny(source, "policy.lr=0.5", "seed=1", name="fork", status=2)
    assert snapshot(folder) == before

    shutil.rmtree(folder)
    assert f"resuming from {fork}/checkpoint-3" in tiny(source, "policy.lr=0.5", name="fork")
    assert [row["step"] for row in read_rows(fork)] == [0, 1, 2, 3, 4]


def test_a_checkpoint_that_was_copied_away_is_enough(tiny, whole, tmp_path):
    saved = shutil.copytree(whole / "checkpoint-2", tmp_path / "run" / "checkpoint-2")
    tiny(f"resume={saved}", name="fork")
    tiny()
    for name in "fork", "run":
        found = results(tmp_path / name)
        assert found["model/model.safetensors"] == results(whole)["model/model.safetensors"]
        assert [row["step"] for row in found["metrics.jsonl"]] == [3, 4]


def test_a_bad_resume_loses_nothing(tiny, whole, folder, tmp_path):
    before = snapshot(tmp_path)
    for value, name, message in [
        (folder / "checkpoint-2", "run", "lies in output"),
        (whole / "checkpoint-2", "run", "holds another run"),
        (folder / "checkpoint-2", "run/checkpoint-2/fork", "lies in the checkpoint"),
        (folder, "new", f"such as {folder}/checkpoint-4"),
        (folder / "model", "new", "policy.model"),
        (folder / "checkpoint-3", "new", "there is no checkpoint"),
        ("true", "run", "must be auto"),
        ("latest", "run", "must be auto"),
        ("nevr", "run", "did you mean never"),
    ]:
        assert message in tiny(f"resume={value}", name=name, status=2)
    assert snapshot(tmp_path) == before


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny, whole, folder):
    weights = max((folder / "checkpoint-4").rglob("*.safetensors"))
    content = bytearray(weights.read_bytes())
    content[-1] ^= 1
    weights.write_bytes(content)
    before = snapshot(folder)
    tiny("seed=1", status=2)
    assert "cannot fork" in tiny(f"resume={folder / 'checkpoint-4'}", name="fork", status=2)
    assert snapshot(folder) == before
    said = tiny()
    assert "warning: checkpoint-4 is damaged" in said and "checkpoint-2\n" in said
    assert results(folder) == results(whole)


def test_a_deleted_optimizer_file_is_an_error(tiny, folder):
    lose_after(folder, 2)
    lost = min((folder / "checkpoint-2" / "policy" / "optimizer").rglob("*.safetensors"))
    lost.unlink()
    before = snapshot(folder)
    assert lost.name in tiny(status=2) and snapshot(folder) == before


def test_three_restarts_leave_one_checkpoint(tiny, folder):
    for steps in 5, 6, 7:
        tiny(f"steps={steps}", "checkpoint.keep=1")
        assert checkpoints(folder) == [f"checkpoint-{steps}"]


def test_a_read_only_checkpoint_stays(tiny, folder):
    (folder / "checkpoint-2").chmod(0o555)
    tiny("steps=5", "checkpoint.keep=1")
    assert checkpoints(folder) == ["checkpoint-2", "checkpoint-5"]


def test_a_finished_run_is_never_done_again(tiny, whole, folder):
    tiny()
    assert read_rows(folder) == read_rows(whole)
    lose_after(folder, 0)
    tiny("checkpoint.keep=0", "steps=1", name="unsaved")
    for name in "run", "unsaved":
        assert "no checkpoint to resume from" in tiny("resume=force", name=name, status=2)


@pytest.mark.parametrize("forks", [False, True])
def test_a_run_killed_before_its_first_checkpoint_starts_again(
    tiny, program, whole, tmp_path, forks
):
    folder, settings = tmp_path / "run", [f"resume={whole / 'checkpoint-2'}"] * forks
    command = [program, *TINY_RUN, f"output={folder}", "steps=1000000", *settings]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: count_rows(folder) > 5)
        finally:
            process.kill()
    assert "seed: 0 -> 1" in tiny("seed=1", *settings, status=2)
    assert ("forking" if forks else "starts again") in tiny(*settings)
    assert results(folder) == results(whole)


def test_a_checkpoint_of_format_1_still_resumes(troupe, tmp_path):
    home = shutil.copytree(ROOT / "tests/actors/scheduler/format_1", tmp_path / "home")
    said = troupe("run", "settings.yaml", "steps=3", cwd=home).stderr
    assert "resuming from run/checkpoint-2" in said and not warnings(said)
    (row,) = read_rows(home / "run")
    assert (row["step"], row["train/reward"], row["train/kl_coef"]) == (3, 17, 0.045125)
    assert row["train/loss"] == pytest.approx(-0.0132964243, rel=1e-4)
    assert row["train/value_loss"] == pytest.approx(128.871577, rel=1e-4)
    troupe("export", "run/checkpoint-2", "average", "--part", "ema", cwd=home)
