"""A library program's run has what a built-in's has: resume, recovery, guests and records."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from support.library_programs import ROOT, TINY, run_program
from support.live_runs import actors_of, outcome
from support.rewards import RewardServer
from support.watched_runs import ONLINE, read_rows, wait_until

pytest_plugins = ["support.telemetry_fixtures"]
BASELINE = [*TINY, "custom.args.name=baseline", "reward=null"]
BASELINE += ["checkpoint.best.metric=eval/baseline"]


@pytest.fixture(scope="module")
def algorithms(program):
    return program.parent / "library_algorithms"


@pytest.fixture(scope="module")
def undisturbed(algorithms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run_program(algorithms, *BASELINE, f"output={folder}")
    found = outcome(folder)
    assert [row["step"] for row in found["metrics"] if "eval/reward" in row] == [0, 2, 4, 5]
    assert len({row["train/baseline"] for row in found["metrics"][1:]}) == 5
    assert {"model", "best"} <= found.keys() and (folder / "report.html").exists()
    for name in ("samples.jsonl", "eval_samples.jsonl"):
        rows = read_rows(folder, name)
        assert rows and all(row["reward"] == len(row["response"]) for row in rows)
    return found


@contextlib.contextmanager
def started(*command, env=None):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = os.environ | (env or {})
    with subprocess.Popen(command, cwd=ROOT, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_run_resumes_with_its_state_however_it_was_left(algorithms, undisturbed, tmp_path):
    for env, last in [("STOP_AFTER=1", 1), ("LEAVE_BEFORE=3", 2), ("LEAVE_AFTER=3", 3)]:
        run_program(algorithms, *BASELINE, f"output={tmp_path}", env=dict([env.split("=")]))
        assert read_rows(tmp_path)[-1]["step"] == last
        assert (tmp_path / f"checkpoint-{last}").is_dir()
    run_program(algorithms, *BASELINE, f"output={tmp_path}")
    assert outcome(tmp_path) == undisturbed
    assert "ended at step 5" in run_program(algorithms, *BASELINE, f"output={tmp_path}").stderr
    changed = run_program(algorithms, *BASELINE, f"output={tmp_path}", "custom.args.b=1", status=2)
    assert "custom.args" in changed.stderr


@pytest.mark.parametrize(("role", "step"), [("policy", 2), ("policy", 4), ("generator", 4)])
def test_a_lost_actor_changes_nothing(troupe, algorithms, undisturbed, tmp_path, role, step):
    env = {"PAUSE_BEFORE": str(step)}
    with started(algorithms, *BASELINE, f"output={tmp_path}", env=env) as process:
        assert process.stdout.readline() == "paused\n"
        status = json.loads(troupe("status", tmp_path, "--json").stdout)
        os.kill(actors_of(status, role)[0]["pid"], signal.SIGKILL)
        errors = process.communicate("\n", timeout=120)[1]
    assert process.returncode == 0, errors
    assert ("going back" in errors) == (role == "policy")
    assert outcome(tmp_path) == undisturbed


def test_actors_started_by_hand_join(program, algorithms, undisturbed, tmp_path):
    with contextlib.ExitStack() as stack:
        command = [algorithms, *BASELINE, f"output={tmp_path}", "cluster.launcher=external"]
        process = stack.enter_context(started(*command))
        status = [program, "status", tmp_path, "--json"]
        wait_until(lambda: b"starting" in subprocess.run(status, capture_output=True).stdout)
        for role in ("policy", "generator"):
            stack.enter_context(started(program, "actor", role, "--join", tmp_path))
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0, errors
    assert outcome(tmp_path) == undisturbed


def test_metrics_reach_wandb(algorithms, server, tmp_path):
    settings = [*BASELINE, *ONLINE, f"output={tmp_path}", "custom.args.bta=1"]
    errors = run_program(algorithms, *settings, env=server.env).stderr
    assert "custom.args.bta is not used" in errors and "custom.args.name is" not in errors
    (stored,) = server.runs.values()
    sent = [row.get("train/baseline") for row in stored.rows()]
    assert sent == [row.get("train/baseline") for row in read_rows(tmp_path)]
    assert stored.exit_code == 0


def test_own_prompts_are_sampled_with_the_newest_weights_and_scored(troupe, algorithms, tmp_path):
    with RewardServer(lambda body: {"rewards": [int(x) for x in body["labels"]]}) as service:
        settings = ["custom.args.name=rounds", "steps=2", "data.eval=null", "checkpoint.every=0"]
        settings += ["reward.rule=null", "reward.pattern=null", f"reward.url={service.url}"]
        labelled = tmp_path / "rows.jsonl"
        labelled.write_text('{"prompt": "the bird", "label": "1"}\n' * 8)
        settings += [f"output={tmp_path / 'run'}", f"data.train={labelled}"]
        lines = run_program(algorithms, *TINY, *settings).stdout.splitlines()
    assert [line.split("|")[::2] for line in lines] == 4 * [
        ["the cat", "7"],
        ["a dog ran", "9"],
        ["the fish", "11"],
    ]
    assert lines[0] != lines[3] == "the cat| was good|7"
    assert (tmp_path / "run" / "checkpoint-1").is_dir()
    saved = troupe(
        "generate",
        tmp_path / "run/saved/taught",
        "--prompt=the cat",
        "temperature=0",
        "max_new_tokens=4",
    )
    assert saved.stdout.strip() == "was good"


MISTAKES = """\
2 troupe_add_tokens: .*24
2 troupe_add_tokens: prompt and reply have 33 tokens, but data.max_length and the models allow 32
2 troupe_add_tokens: a prompt needs at least one token
2 troupe_add_text: the text is not UTF-8
2 troupe_at: there is no sequence 1 in a batch of 1
2 troupe_set: top_p must be above 0
2 troupe_set: unknown setting beams
2 troupe_sample: sequence 0 has a reply already
2 troupe_forward: this run has no reference; set custom.reference=true
2 troupe_backward: this run has no critic; set custom.critic=true
2 troupe_backward: the reference does not train
2 troupe_likelihood: the denominator must be above 0
2 the step ended with a gradient of the policy that no update has used
2 troupe_finish: it cannot be called from an evaluation or a loss
2 troupe_backward: the gradient of sequence 0, token 1 is inf
2 troupe_score: sequence 0 has no reply; call troupe_sample first
2 troupe_update: the policy has no gradient
2 troupe_number: rl.kl_coef is not a single value that this run uses
2 troupe_number: output must be a number
2 troupe_log: a name has
2 troupe_save: a name has
2 troupe_keep: call it before the first troupe_next
1 step 1: my own reason
2 troupe_sample: prompt 0 has . tokens and max_new_tokens is 31
2 troupe_forward: sequence 0 has no reply
2 no/such.yaml
2 needs `algorithm: custom`
2 troupe_sample: the run or batch is NULL
2 this process has a run
2 troupe_sync: no step is in progress
2 troupe_sync: no step is in progress"""


def test_mistakes_are_explained_and_leave_the_process_and_its_signals_alone(program, tmp_path):
    settings = [f"output={tmp_path}", "eval.at_start=false"]
    printed = run_program(program.parent / "library_misuse", *TINY, *settings).stdout
    for line, wanted in zip(printed.splitlines(), MISTAKES.splitlines(), strict=True):
        assert line[0] == wanted[0] and re.search(wanted[2:], line), line


def test_the_program_leaves_a_custom_algorithm_to_its_own(troupe, tmp_path):
    assert "libtroupe" in troupe("run", *TINY, f"output={tmp_path / 'run'}", status=2).stderr
    assert not (tmp_path / "run").exists()
    troupe("check", *TINY)
    assert "eval/reward" in json.loads(troupe("eval", *TINY).stdout)
