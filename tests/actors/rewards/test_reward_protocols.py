"""Each protocol's request, and the score that is read from a reply of its form."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.rewards import ROWS, RewardServer, settings

pytest_plugins = ["support.fixtures"]

ODD = 'the "cat" <b>&amp;</b> \\ {label} \x00 é\n'
CHAT = [{"role": "system", "content": "very good"}, {"role": "user", "content": "the cat"}]


def exchange(commands, reward, reply, row=None):
    """The request for a run's only sample, and that sample."""
    with RewardServer(lambda _: reply) as server:
        config = settings({"url": server.url, "batch_size": 1, **reward}, steps=1, batch_size=1)
        config |= {"generator.max_new_tokens": 40, "generator.min_new_tokens": 2, "seed": 1}
        run = commands.train([row or {"prompt": ODD, "label": [7], "n": {"k": 3}}], config)
    (sample,) = run.samples
    assert sample["finish"] == "stop"
    return server.bodies[-1], sample, run.metrics[0]


def test_openrlhf(commands):
    reply = {"rewards": [0.5], "scores": [9], "extra_logs": {"format": [1], "all": 2, "who": "x"}}
    body, sample, metrics = exchange(commands, {}, reply)
    (query,) = body.pop("query")
    assert query.replace(" <unk>", "") == ODD + sample["response"] + " <eos>"
    assert body == {"prompts": [ODD], "labels": [[7]]} and sample["reward"] == 0.5
    logged = {k: v for k, v in metrics.items() if k.startswith("train/reward/")}
    assert logged == {"train/reward/openrlhf/format": 1, "train/reward/openrlhf/all": 2}


@pytest.mark.parametrize(("keys", "reply"), [({}, -2), ({"pointer": "/acc"}, {"acc": -2})])
def test_slime(commands, keys, reply):
    body, sample, _ = exchange(commands, {"protocol": "slime", **keys}, reply)
    assert body == {"prompt": ODD, "response": sample["response"], "label": [7]}
    assert sample["reward"] == -2


def test_vllm(commands):
    reward = {"protocol": "vllm", "served_model": "rm", "label": 1}
    reply = {"data": [{"index": 0, "label": "a", "probs": [3, -1.5], "num_classes": 2}]}
    body, sample, _ = exchange(commands, reward, reply)
    assert body == {"model": "rm", "input": [ODD + sample["response"]], "use_activation": False}
    assert sample["reward"] == -1.5
    body, sample, _ = exchange(commands, reward, reply, {"prompt": CHAT})
    assert body["messages"] == [*CHAT, {"role": "assistant", "content": sample["response"]}]
    assert "input" not in body


def test_sglang(commands):
    reply = [{"embedding": [4.25], "meta_info": {"prompt_tokens": 9}}]
    body, sample, _ = exchange(commands, {"protocol": "sglang"}, reply)
    assert body == {"text": [ODD + sample["response"]]} and sample["reward"] == 4.25
    body, sample, _ = exchange(commands, {"protocol": "sglang"}, reply, {"prompt": CHAT})
    assert body["embedding_add_special_tokens"] is False and body["text"][0].endswith("<eos>")
    reward = {"protocol": "sglang", "template": "<u>{prompt}<a>{response}"}
    body, sample, _ = exchange(commands, reward, reply, {"prompt": CHAT})
    assert body == {"text": ["<u>the cat<a>" + sample["response"]]}


def test_tei(commands):
    reply = [[{"score": 2, "label": "NEGATIVE"}, {"score": -3, "label": "POSITIVE"}]]
    reward = {"protocol": "tei", "label": "POSITIVE"}
    body, sample, _ = exchange(commands, reward, reply, {"prompt": CHAT})
    text = "very good\n\nthe cat\n\n" + sample["response"]
    assert body == {"inputs": [[text]], "raw_scores": True, "truncate": True}
    assert sample["reward"] == -3


def test_openai(commands):
    reward = {"protocol": "openai", "served_model": "judge", "body": {"temperature": 0}}
    reward |= {"template": "Q: {prompt} A: {response} {{{n.k}}} {label}", "pattern": r"\[\[(.*?)]]"}
    message = {"role": "assistant", "content": "It says [[10]], but I give [[7.5]] of 10."}
    reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    body, sample, _ = exchange(commands, reward, reply)
    asked = [{"role": "user", "content": f"Q: {ODD} A: {sample['response']} {{3}} [7]"}]
    assert body == {"model": "judge", "messages": asked, "temperature": 0}
    assert sample["reward"] == 7.5


def test_custom_with_one_sample_a_request(commands):
    template = {
        "item": {"q": "Q: {prompt}", "gold": "{label}"},
        "turns": [{"k": "{n.k}"}],
        "v": "1",
    }
    reward = {"protocol": "custom", "body": template, "pointer": "/a~1b/0"}
    body, sample, _ = exchange(commands, reward, {"a/b": [6, 1]})
    assert body == {"item": {"q": f"Q: {ODD}", "gold": [7]}, "turns": [{"k": 3}], "v": "1"}
    assert sample["reward"] == 6


def test_custom_with_batches_in_a_list_of_sources(commands):
    with RewardServer(lambda body: {"out": [{"s": n} for n in body["gold"]]}) as server:
        source = {"url": server.url, "protocol": "custom", "pointer": "/out/*/s"}
        source["body"] = {"texts": "{responses}", "gold": "{labels}", "options": {"n": [1, "2"]}}
        run = commands.train(ROWS, settings({"sources": [source]}, steps=1))
    assert [s["reward"] for s in run.samples] == list(range(6))
    assert sorted(server.bodies[1]["texts"]) == sorted(s["response"] for s in run.samples)
    assert server.bodies[1]["options"] == {"n": [1, "2"]}


def test_replies_that_are_broken_utf8_stay_text(commands, zoo):
    with RewardServer(lambda body: {"rewards": [len(q) for q in body["query"]]}) as server:
        policy = {"model": zoo.language_model("gpt2")}
        run = commands.train(ROWS, settings({"url": server.url}, policy=policy))
    assert any("\ufffd" in json.dumps(body, ensure_ascii=False) for body in server.bodies)
    assert run.series("train/reward_failed") == [0, 0]


def test_openrlhfs_own_server(commands):
    """`pip install --no-deps openrlhf` is enough, with fastapi and uvicorn."""
    if not all(importlib.util.find_spec(name) for name in ("openrlhf", "fastapi", "uvicorn")):
        pytest.skip("needs openrlhf, fastapi and uvicorn")
    command = [sys.executable, Path(__file__).with_name("openrlhf_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            run = commands.train(ROWS, settings({"url": service.stdout.readline().strip()}))
        finally:
            service.kill()
    assert len(run.samples) == 12
    for sample in run.samples:
        assert sample["reward"] == len(sample["prompt_ids"] + sample["response_ids"])
    assert run.series("train/reward/openrlhf/dummy_scores") == run.series("train/reward")
