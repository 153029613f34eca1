"""Commands, and Python functions as other trainers call them."""

import importlib.util
import json
import math
import os
import runpy
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from support.commands import parse_lines
from support.rewards import ROOT, ROWS, settings

CHAT = [{"role": "system", "content": "very good"}, {"role": "user", "content": "the cat"}]


@pytest.fixture
def command(tmp_path):
    """A worker that runs `body` for each sample `s`, and may call say(...)."""

    def make(body, **keys):
        start = """
            import json, os, sys, time
            def say(**answer): print(json.dumps({"id": s["id"], **answer}), flush=True)
            for line in sys.stdin:
                s = json.loads(line)
            """
        script = tmp_path / "worker.py"
        script.write_text(textwrap.dedent(start) + textwrap.indent(textwrap.dedent(body), "    "))
        return {"command": [sys.executable, "-S", script], **keys}

    return make


@pytest.fixture
def function(tmp_path):
    def make(code, **keys):
        (tmp_path / "mine.py").write_text(textwrap.dedent(code))
        return {"python": f"{tmp_path}/mine.py:f", "interpreter": sys.executable, **keys}

    return make


def rewards(run):
    return [sample["reward"] for sample in run.samples]


def test_a_command_gets_the_row_and_may_answer_in_any_form(commands, command):
    reward = command("""
        print(line, end="", file=sys.stderr); print("noise"); print('{"id": -1, "score": 9}')
        forms = [{"score": 1}, {"score": None}, {"scores": {"a": 1, "b": 2}}, {"score": {"a": 5}},
                 {"score": 4, "scores": {"a": 3}}, {"score": float("nan")}]
        say(**forms[s["label"]])
    """)
    rows = [row | {"id": "mine", "notes": {"html": '<a href="x">\n'}} for row in ROWS]
    run = commands.train(rows, settings(reward, steps=1))
    assert rewards(run) == [1, None, 3, 5, 4, None]
    assert run.metrics[0]["train/reward/command/a"] == 3
    assert run.metrics[0]["train/reward/command/b"] == 2
    log = (run.folder / "logs" / "reward-command.log").read_text()
    lines = [line for line in parse_lines(log.replace("noise\n", "")) if line.pop("id") > 0]
    assert "noise" in log
    assert sorted(lines, key=lambda line: line["label"]) == [
        {"prompt": s["prompt"], "response": s["response"], "label": row["label"], "row_id": "mine"}
        | {"notes": row["notes"]}
        for s, row in zip(run.samples, rows, strict=True)
    ]


def test_long_lines_and_answers_out_of_order(commands, command):
    body = """
        sys.stderr.write("x" * 100000 + "\\n")
        if s["id"] == 0: say(score=0); held = []; continue
        held.append(s)
        if len(held) == 6:
            for s in reversed(held): say(score=s["label"])
            held = []
    """
    rows = [row | {"document": "y" * 100000} for row in ROWS]
    run = commands.train(rows, settings(command(body, batch_size=6), steps=1))
    assert rewards(run) == list(range(6))


def test_workers_that_die_or_hang_are_restarted(commands, command, tmp_path):
    body = f"""
        mark = "{tmp_path}/" + str(s["label"])
        if s["label"] in (1, 3) and not os.path.exists(mark):
            os.mkdir(mark)
            os._exit(3) if s["label"] == 1 else time.sleep(1000)
        if s["label"] == 4: sys.exit("cannot take 4")
        say(score=s["label"])
    """
    run = commands.train(ROWS, settings(command(body, timeout=2, batch_size=3), steps=1))
    assert rewards(run) == [0, 1, 2, 3, None, 5]
    assert "exited with status 1; it last printed:\ncannot take 4" in run.stderr


def test_replies_are_scored_in_the_order_in_which_they_end(commands, command):
    run = commands.train(ROWS * 4, settings(command('say(score=s["id"])'), steps=1, batch_size=24))
    lengths = [len(s["response_ids"]) for s in run.samples]
    by_arrival = [length for _, length in sorted(zip(rewards(run), lengths, strict=True))]
    assert by_arrival == sorted(lengths) != lengths


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ({"command": "./absent --flag"}, "cannot start ./absent --flag: No such file"),
        ({"command": ["cat"]}, "has no `score`"),
        ({"command": ["sleep", "1000"], "timeout": 0.1}, "must print and flush"),
        ({"command": ["false"], "max_attempts": 1}, "false exited with status 1"),
        ({"python": "absent.py:f"}, "absent.py: no such file"),
        ({"python": "examples/reward_function.py:f"}, "has no function f; it has: score"),
    ],
)
def test_a_worker_that_cannot_work_is_found_at_the_start(commands, reward, message):
    run = commands.train(ROWS, settings(reward), status=2)
    assert message in run.stderr and not run.folder.exists()


def test_trl_functions(commands, function):
    reward = function("""
        async def f(prompts, completions, completion_ids, level, trainer_state, log_metric, **_):
            print("called with", len(prompts))
            assert all(isinstance(text, str) for text in prompts + completions)
            log_metric("step", trainer_state.global_step)
            return [None if n == 1 else len(c) + 100 * len(ids) + n / 8
                    for c, ids, n in zip(completions, completion_ids, level)]
    """)
    rows = [row | {"level": row["label"]} for row in ROWS]
    run = commands.train(rows, settings(reward, data__chat=True))
    for s in run.samples:
        expected = len(s["response"]) + 100 * len(s["response_ids"]) + int(s["label"]) / 8
        assert s["reward"] == (None if s["label"] == "1" else expected)
    assert run.series("train/reward/f/step") == [0, 1]
    assert (run.folder / "logs" / "reward-f.log").read_text() == "called with 6\n" * 2


@pytest.mark.parametrize("prompt", [CHAT, "the cat"])
def test_trl_functions_for_chats(commands, function, prompt):
    reward = function("""
        def f(completions, prompts, **kwargs):
            return [len(c[0]["content"]) + 100 * len(p) for c, p in zip(completions, prompts)]
    """)
    run = commands.train([{"prompt": prompt}] * 6, settings(reward, steps=1))
    turns = 2 if prompt is CHAT else 1
    assert rewards(run) == [len(s["response"]) + 100 * turns for s in run.samples]


@pytest.mark.parametrize("reply", ["", "good"])
@pytest.mark.parametrize("read", [lambda c: c[0]["content"], lambda c: c[0].get("content")])
def test_a_new_worker_finds_that_messages_are_wanted_from_any_reply(monkeypatch, read, reply):
    monkeypatch.setattr("asyncio.new_event_loop", lambda: None)
    bridge = runpy.run_path(ROOT / "actors" / "rewards" / "bridge.py")
    function = bridge["Function"](lambda completions: [len(read(c)) for c in completions])
    sample = {"prompt": "the cat", "response": reply, "response_ids": [], "row": {}}
    sample |= {"messages": [CHAT[1], {"role": "assistant", "content": reply}]}
    sample |= {"has_messages": False, "step": 1, "steps": 1}
    assert function.score([sample]) == [{"score": len(reply), "scores": {}}]


def test_an_infinite_score_does_not_become_a_null():
    bridge = runpy.run_path(ROOT / "actors" / "rewards" / "bridge.py")
    assert json.dumps(bridge["from_result"](-math.inf)["score"]) == "-Infinity"


def test_a_function_from_trls_own_package(commands):
    folder = os.path.dirname(importlib.util.find_spec("trl").origin)
    reward = {"python": f"{folder}/rewards/format_rewards.py:think_format_reward"}
    run = commands.train([{"prompt": CHAT}] * 6, settings(reward, steps=1))
    assert rewards(run) == [0] * 6


@pytest.mark.parametrize("file", ["mine.py", "__init__.py"])
def test_a_function_in_a_package_may_import_its_neighbours(commands, tmp_path, file):
    folder = tmp_path / "project" / "scores"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").write_text("BASE = 2")
    (folder / "__init__.py").write_text("from .mine import f")
    (folder / "beside.py").write_text("BONUS = 0.5")
    imports = "from .. import BASE\nfrom .beside import BONUS\n"
    (folder / file).write_text(imports + "def f(response): return BASE + BONUS")
    run = commands.train(ROWS, settings({"python": f"{folder / file}:f"}, steps=1))
    assert rewards(run) == [2.5] * 6


def test_verl_functions(commands, function, tmp_path):
    (tmp_path / "beside.py").write_text("BONUS = 0.5")
    reward = function("""
        from beside import BONUS
        def f(data_source, solution_str, ground_truth, extra_info=None):
            assert data_source == "gsm8k" and ground_truth == str(extra_info["index"])
            return {"score": len(solution_str) + BONUS, "acc": True, "pred": "text"}
    """)
    rows = [
        {"prompt": CHAT, "data_source": "gsm8k", "extra_info": {"index": i}}
        | {"reward_model": {"style": "rule", "ground_truth": str(i)}}
        for i in range(6)
    ]
    run = commands.train(rows, settings(reward, steps=1))
    assert rewards(run) == [len(s["response"]) + 0.5 for s in run.samples]
    assert run.series("train/reward/f/acc") == [1]


def test_openrlhf_functions(commands, function):
    reward = function("""
        from array import array  # Has tolist(), as a tensor does.
        def f(queries, prompts, labels, **kwargs):
            scores = array("f", [len(queries[0]) - len(prompts[0]) + 100 * labels[0]])
            return {"rewards": scores, "scores": scores, "extra_logs": {"dummy": scores}}
    """)
    run = commands.train(ROWS, settings(reward, steps=1))
    assert rewards(run) == [len(s["response"]) + 100 * int(s["label"]) for s in run.samples]
    assert run.series("train/reward/f/dummy") == run.series("train/reward")


def test_exceptions_reach_the_user_and_cost_one_sample(commands, function):
    reward = function("""
        def f(completions, label, **kwargs):
            return [1 / (n - 2) for n in label]
    """)
    run = commands.train(ROWS, settings(reward, steps=1))
    assert [reward is None for reward in rewards(run)] == [n == 2 for n in range(6)]
    assert 'mine.py", line 3' in run.stderr and "ZeroDivisionError" in run.stderr
    assert "ZeroDivisionError" in commands.train(ROWS[2:], settings(reward), status=2).stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_module", "No module named 'absent_module'"),
        ("def f(text): return 1", "one of these forms"),
        ("def f(prompt, completion, answer): return answer in completion", "one of these forms"),
        ("def f(prompts, responses, labels, **kwargs): return [1]", "one of these forms"),
        ("def f(response): return '1'", "gave '1' as a score"),
        ("def f(completions): return []", "gave 0 scores for 1 samples"),
    ],
)
def test_a_wrong_function_is_explained(commands, function, code, message):
    assert message in commands.train(ROWS, settings(function(code)), status=2).stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_run(program, command, tmp_path, how):
    body = """
        if s["id"] == 0 and not os.fork(): time.sleep(60); os._exit(0)  # As a process pool does.
        say(score=os.getpid())
    """
    config = settings(command(body), steps=10**6, threads=1)
    config |= {"output": tmp_path / "run", "data.train": "configs/data/tiny_prompts.jsonl"}
    (tmp_path / "run.json").write_text(json.dumps(config, default=str))
    samples = tmp_path / "run" / "samples.jsonl"
    arguments = [program, "run", tmp_path / "run.json"]
    with subprocess.Popen(arguments, cwd=ROOT, start_new_session=True) as run:
        while run.poll() is None and not (samples.exists() and samples.stat().st_size):
            time.sleep(0.01)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, how)
    assert run.returncode == (0 if how == signal.SIGINT else -how)
    for _ in range(500):
        if all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children):
            break
        time.sleep(0.01)
    else:
        pytest.fail("a child outlived the run")
    if how == signal.SIGINT:
        assert len({sample["reward"] for sample in parse_lines(samples.read_text())}) == 1
