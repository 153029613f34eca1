"""Services that fail in every way, and what a run makes of it."""

import random
import socket
import ssl
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest

from support.commands import parse_lines
from support.rewards import ROOT, ROWS, Raw, RewardServer, echo_labels, settings

KEY, OTHER_KEY = "sk-0123456789abcdef", "team-9876543210"


def by_length(body):
    return {"rewards": [len(query) / 10 for query in body["query"]]}


def test_ppo_learns_from_the_examples(troupe, tmp_path):
    def gain(name, reward):
        overrides = ["reward=null", reward, "steps=15", "batch_size=32", "threads=1"]
        troupe("run", "configs/ppo_tiny.yaml", f"output={tmp_path / name}", *overrides)
        rows = parse_lines((tmp_path / name / "metrics.jsonl").read_text())
        return rows[0]["eval/reward"], rows[-1]["eval/reward"]

    command = [sys.executable, ROOT / "examples" / "reward_service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            before, after = gain("service", f"reward.url={service.stdout.readline().strip()}")
        finally:
            service.kill()
    assert before < 0.3 and after > 0.8
    before, after = gain("function", "reward.python=examples/reward_function.py:score")
    assert before < 0.5 and after > 0.9


def test_passing_faults_leave_the_weights_of_a_clean_run(commands):
    def train(faults):
        with RewardServer(by_length, faults) as server:
            reward = {"url": server.url, "batch_size": 2, "concurrency": 2, "timeout": 1}
            return commands.train(ROWS, settings(reward, algorithm="ppo", steps=4)), server

    soon = {"Retry-After": "0.01"}
    faults = [Raw(429, "slow down", soon), Raw(503, "", soon), "reset", "stall", "trickle"]
    clean, calm = train({})
    run, stormy = train(dict(enumerate([*faults, Raw(500, "", soon)], 1)))
    assert run.weight_bytes() == clean.weight_bytes()
    assert run.series("train/reward_failed") == [0] * 4
    assert len(calm.requests) == 1 + 4 * 3 and len(stormy.requests) >= len(calm.requests) + 6
    assert len({request.port for request in calm.requests}) <= 2


def test_retries_follow_the_rules_of_openais_client(commands):
    soon = {"Retry-After": "300", "retry-after-ms": "1"}
    faults = {
        1: Raw(409, "", soon),
        2: Raw(404, "", soon | {"x-should-retry": "true"}),
        4: Raw(500, "", {"x-should-retry": "false"}),
    }
    with RewardServer(faults=faults) as server:
        reward = {"url": server.url, "batch_size": 1, "concurrency": 1}
        run = commands.train(ROWS, settings(reward, steps=1))
    assert len(server.requests) == 1 + 6 + 2 and run.series("train/reward_failed") == [1]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_call(commands, as_date):
    until = []

    def answer(body):
        if len(server.requests) != 2:
            return echo_labels(body)
        until.append(int(time.time()) + 2 if as_date else time.time() + 1)
        return Raw(429, "", {"Retry-After": formatdate(until[0], usegmt=True) if as_date else 1})

    with RewardServer(answer) as server:
        commands.train(ROWS, settings({"url": server.url, "batch_size": 1, "concurrency": 1}))
    assert server.requests[2].time >= until[0]


def test_scores_reach_their_own_samples_under_the_cap(commands):
    delays = random.Random(0)
    full = threading.Barrier(3, timeout=30)

    def answer(body):
        if len(body["labels"]) == 1:
            full.wait()
            time.sleep(delays.random() / 50)
        return echo_labels(body)

    with RewardServer(answer, {0: {"rewards": [0]}}) as server:
        reward = {"url": server.url, "batch_size": 1, "concurrency": 3}
        run = commands.train(ROWS, settings(reward, algorithm="remax"))
    assert server.most_in_flight == 3
    assert all(s["reward"] == s["baseline"] == int(s["label"]) for s in run.samples)


def test_several_urls_share_the_load_and_cover_for_each_other(commands):
    with RewardServer() as one, RewardServer() as two:
        reward = {"url": [one.url, two.url], "batch_size": 1, "concurrency": 1}
        commands.train(ROWS, settings(reward))
        assert len(one.requests) == len(two.requests) == 1 + 6
        two.faults = dict.fromkeys(range(8, 100), "reset")
        assert commands.train(ROWS, settings(reward)).series("train/reward_failed") == [0, 0]


@pytest.mark.parametrize(
    "bad",
    [
        Raw(200, "<html><body>1</body></html>"),
        Raw(200, '{"rewards": [1]}'),
        Raw(200, '{"rewards": [1, 1, 1]}'),
        Raw(200, '{"rewards": [NaN, 1e999]}'),
        Raw(200, '{"rewards": [1, 1]}' + " " * 2000),
    ],
    ids=["html", "short", "long", "nan", "huge"],
)
def test_a_bad_reply_is_left_out_and_counted(commands, bad):
    with RewardServer(faults={1: bad}) as server:
        reward = {"url": server.url, "batch_size": 2, "max_reply_bytes": 1000}
        run = commands.train(ROWS, settings(reward))
    scored = [s for s in run.samples[:6] if s["reward"] is not None]
    assert len(scored) == 4 and all(s["reward"] == int(s["label"]) for s in scored)
    assert run.series("train/reward_failed") == [2, 0]
    assert run.series("train/left_out") == pytest.approx([1 / 3, 0])
    assert run.metrics[0]["train/reward"] == sum(s["reward"] for s in scored) / 4
    assert "are left out" in run.stderr


@pytest.mark.parametrize("status", [400, 500])
def test_a_sample_that_the_service_rejects_does_not_cost_its_batch(commands, status):
    def answer(body):
        return Raw(status, "too long") if 3 in body["labels"] else echo_labels(body)

    with RewardServer(answer) as server:
        run = commands.train(ROWS, settings({"url": server.url, "max_attempts": 1}, steps=1))
    assert [s["reward"] for s in run.samples] == [0, 1, 2, None, 4, 5]


def test_past_the_budget_the_run_saves_and_stops_with_the_services_words(commands):
    with RewardServer(by_length) as server:
        reward = {"url": server.url, "max_attempts": 1, "max_failed": 0.25}
        clean = commands.train(ROWS, settings(reward))
        server.faults = dict.fromkeys(range(6, 100), Raw(503, "out of memory on card 3"))
        run = commands.train(ROWS, settings(reward, steps=9), status=1)
    assert "step 3: 6 of the last 18 samples have no score" in run.stderr
    assert "HTTP status 503: out of memory on card 3" in run.stderr
    assert "saved the policy after step 2" in run.stderr
    assert run.weight_bytes() == clean.weight_bytes() and run.series("step") == [1, 2]
    assert "error" not in (run.folder / "scores.jsonl").read_text()


def test_a_failed_evaluation_keeps_its_step(commands):
    with RewardServer(faults={2: Raw(403, "quota")}) as server:
        changes = {"data__split": "50,50", "eval": {"every": 1, "at_start": False}}
        run = commands.train(ROWS * 2, settings({"url": server.url}, **changes), status=1)
    assert run.series("step") == [1] and "saved the policy after step 1" in run.stderr


def test_keys_go_to_the_service_and_nowhere_else(commands):
    env = {"JUDGE_KEY": KEY + "\n", "TEAM": OTHER_KEY, "CODE": "a+b/c&0123"}
    refusal = Raw(401, f'{{"error": "Incorrect key: {KEY}"}}')
    with RewardServer(
        faults={1: Raw(200, f'{{"rewards": ["{OTHER_KEY}"]}}'), 7: refusal}
    ) as server:
        reward = {"url": server.url, "token_env": "JUDGE_KEY", "headers_env": {"X-Team": "TEAM"}}
        reward |= {"query_env": {"code": "CODE"}, "batch_size": 1, "concurrency": 1}
        run = commands.train(ROWS, settings(reward), env=env, status=1)
    assert len(server.requests) == 8 and "401: " in run.stderr and "Incorrect key" in run.stderr
    assert server.requests[0].path == "/score?code=a%2Bb%2Fc%260123"
    headers = server.requests[0].headers
    assert (headers["Authorization"], headers["X-Team"]) == (f"Bearer {KEY}", OTHER_KEY)
    assert headers.get_all("Content-Type") == ["application/json"]
    written = b"".join(path.read_bytes() for path in run.folder.rglob("*") if path.is_file())
    assert b"JUDGE_KEY" in written and run.weight_bytes()
    for key in (KEY, OTHER_KEY, "a%2Bb%2Fc", "a+b/c"):
        assert key not in run.stderr and key.encode() not in written


@pytest.mark.parametrize(
    ("fault", "keys", "message", "n_requests"),
    [
        (Raw(401, "who are you"), {}, "401: who are you; name the variable", 1),
        (Raw(404, "no such route"), {}, "404: no such route; url must end with the endpoint", 1),
        (Raw(405), {"protocol": "tei"}, "for protocol tei is usually /predict", 1),
        (Raw(404), {"protocol": "vllm", "served_model": "m"}, "check served_model", 1),
        (Raw(200, "<html><title>Home</title>"), {}, 'a web page, "Home"; check that url is', 1),
        (Raw(422, "no field"), {}, "speaks protocol openrlhf", 1),
        (Raw(200, "<html>Sign in"), {}, "not JSON; it sent: <html>Sign in", 1),
        ({"rewards": 0.5}, {}, "set batch_size: 1", 1),
        ("reset", {"max_attempts": 1}, "/score: ", 1),
        (None, {"token_env": "NO_SUCH_VARIABLE"}, "NO_SUCH_VARIABLE is not set", 0),
        (None, {"token_env": KEY}, "not hold the key", 0),
    ],
)
def test_a_service_is_tried_before_anything_is_written(commands, fault, keys, message, n_requests):
    with RewardServer(faults={0: fault}) as server:
        run = commands.train(ROWS, settings({"url": server.url, **keys}), status=2)
    assert message in run.stderr and KEY not in run.stderr
    assert len(server.requests) == n_requests and not run.folder.exists()


def test_a_wrong_address_has_its_advice(commands):
    def refusal(url):
        return commands.train(ROWS, settings({"url": url, "max_attempts": 1}), status=2).stderr

    with socket.socket() as closed, RewardServer() as server:
        closed.bind(("127.0.0.1", 0))
        assert "that the server is up" in refusal(f"http://127.0.0.1:{closed.getsockname()[1]}/")
        assert "must start with http://" in refusal(server.url.removeprefix("http://"))
        assert "as http://HOST:PORT/PATH" in refusal("http://127.0.0.1:port/score")


def test_a_service_on_this_host_is_not_asked_through_a_proxy(commands):
    with RewardServer() as server, RewardServer() as proxy:
        env = {"http_proxy": proxy.url.removesuffix("/score"), "no_proxy": "", "NO_PROXY": ""}
        commands.train(ROWS, settings({"url": server.url}, steps=1), env=env)
    assert server.requests and not proxy.requests


def test_check_tries_every_url_and_eval_uses_them(troupe):
    with RewardServer(by_length) as one, RewardServer(by_length, {1: Raw(401)}) as two:
        arguments = ["configs/ppo_tiny.yaml", "reward=null", f"reward.url=[{one.url}, {two.url}]"]
        assert "gives a trial reply" in troupe("check", *arguments).stderr
        assert len(one.requests) == len(two.requests) == 1
        assert f"{two.url}: HTTP status 401" in troupe("check", *arguments, status=2).stderr
        (printed,) = parse_lines(troupe("eval", *arguments, "threads=1").stdout)
    assert printed["eval/reward"] > 0 and printed["eval/reward_failed"] == 0


def test_a_redirect_does_not_take_samples_or_keys_elsewhere(commands):
    with RewardServer() as other, RewardServer() as server:
        server.faults[0] = Raw(307, "", {"Location": other.url})
        run = commands.train(ROWS, settings({"url": server.url}), status=2)
    assert "redirects to" in run.stderr and not other.requests


def test_certificates_are_verified(commands, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    trust = {"SSL_CERT_FILE": str(certificate)}
    with RewardServer(tls=tls) as server:
        assert "certificate" in commands.train(ROWS, settings({"url": server.url}), status=2).stderr
        misnamed = settings({"url": server.url.replace("127.0.0.1", "localhost")})
        assert "certificate" in commands.train(ROWS, misnamed, env=trust, status=2).stderr
        assert not server.requests
        run = commands.train(ROWS, settings({"url": server.url}), env=trust)
    assert run.series("train/reward") == [2.5, 2.5]


def test_a_journal_replays_scores_and_failures(commands, tmp_path):
    noise = random.Random(0)

    def answer(body):
        return {"rewards": [None if label == 2 else noise.random() for label in body["labels"]]}

    def replay(name, journal, **changes):
        (tmp_path / name).mkdir()
        (tmp_path / name / "scores.jsonl").write_text(journal)
        server.requests.clear()
        run = commands.train(ROWS, config | {"output": tmp_path / name} | changes)
        run.folder = tmp_path / name
        return run, sum(len(body["query"]) for body in server.bodies[1:])

    with RewardServer(answer) as server:
        config = settings({"url": server.url}, algorithm="ppo")
        first = commands.train(ROWS, config)
        journal = (first.folder / "scores.jsonl").read_text()
        assert parse_lines(journal)[0] == {"format": "troupe-scores", "version": 1}
        again, asked = replay("again", journal)
        assert asked == 0 and again.weight_bytes() == first.weight_bytes()
        assert again.series("train/reward_failed") == [1, 1]
        assert (again.folder / "scores.jsonl").read_text() == journal
        cut, asked = replay("cut", journal[:-9], steps=3)
        assert asked == 1 + 6
        assert len(parse_lines((cut.folder / "scores.jsonl").read_text())) == 1 + 18
        assert replay("changed", journal, reward={"url": server.url, "body": {"a": 1}})[1] == 12
        (tmp_path / "newer").mkdir()
        (tmp_path / "newer" / "scores.jsonl").write_text(journal.replace('n": 1', 'n": 2', 1))
        refused = commands.train(ROWS, config | {"output": tmp_path / "newer"}, status=2)
    assert "not a score journal of version 1" in refused.stderr


def test_a_key_is_blanked_however_json_spells_it(troupe):
    with RewardServer(lambda _: Raw(401, r'["ab\/cd\u002Bef\u003d", "ab/cd+ef="]')) as server:
        reward = f"reward={{url: '{server.url}', token_env: KEY}}"
        arguments = ["check", "configs/ppo_tiny.yaml", "reward=null", reward]
        result = troupe(*arguments, env={"KEY": "ab/cd+ef="}, status=2)
    assert f'["{"*" * 20}", "{"*" * 9}"]' in result.stderr
