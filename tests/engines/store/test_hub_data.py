"""Data sets from a loopback Hub, which huggingface_hub also downloads from."""

import gzip
import io
import json
from pathlib import Path

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.data_files import logged, prompts_in
from support.hub_server import REPO, Hub

pytest_plugins = ["support.data_files"]

CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy/train*}, {split: test, path: easy/test*}]
- {config_name: hard, data_dir: hard}
---
"""
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def packed(*names):
    return gzip.compress(prompts_in(names).encode(), mtime=0)


FILES = {
    ".gitattributes": b"*.gz filter=lfs",
    "README.md": CARD,
    "easy/test.jsonl": prompts_in(["t"]).encode(),
    "easy/train #1?.jsonl.gz": packed("a", "b"),
    "easy/train #2%.jsonl.gz": packed("c"),
    "hard/deep/rows.csv": b"prompt\nh\n",
}
EASY = {"hub": REPO, "subset": "easy"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub("datasets")
    hub.use(monkeypatch, tmp_path)
    hub.publish(FILES)
    yield hub
    hub.close()


def their_download(hub, cache, **options):
    return huggingface_hub.snapshot_download(
        REPO, repo_type="dataset", endpoint=hub.url, cache_dir=cache, token=False, **options
    )


def test_after_fetch_a_run_needs_no_network(hub, rows):
    held_out = f"data.eval={json.dumps(EASY)}"
    printed = rows.command("fetch", EASY, held_out).stdout
    assert [line.split("\t")[0] for line in printed.splitlines()][-3:] == [
        "data.train",
        "data.train",
        "data.eval",
    ]
    assert {request.file for request in hub.downloads()} == {
        name for name in FILES if name.startswith(("easy", "README"))
    }
    hub.requests.clear()
    run = rows.run(EASY, held_out, "data.shuffle=false", "eval.at_start=false", env=OFFLINE)
    assert logged(run) == ["a", "b", "c"]
    assert logged(run, file="eval_samples.jsonl") == ["t"]
    assert not hub.requests
    message = rows.command("check", EASY | {"subset": "hard"}, env=OFFLINE, status=2).stderr
    assert "HF_HUB_OFFLINE" in message and "lacks its hard/deep/rows.csv" in message


def test_the_cache_is_that_of_huggingface_hub(hub, rows, tmp_path):
    def contents(cache):
        folder = cache / "datasets--owner--tiny"
        links = {p.relative_to(folder): p.readlink() for p in folder.rglob("*") if p.is_symlink()}
        trees = [json.loads(path.read_text()) for path in folder.glob("trees/*")]
        return links, trees, (folder / "refs" / "main").read_text()

    rows.command("fetch", [EASY, EASY | {"split": "test"}, EASY | {"subset": "hard"}])
    their_download(hub, tmp_path / "theirs", ignore_patterns=".*")
    assert contents(tmp_path / "hub") == contents(tmp_path / "theirs")
    env = OFFLINE | {"HF_HUB_CACHE": str(tmp_path / "theirs")}
    assert rows.check(EASY, env=env)["data"]["used"] == 3


def test_a_shard_that_is_missing_is_no_smaller_data_set(hub, rows):
    shard = rows.command("fetch", EASY).stdout.splitlines()[-1].split("\t")[1]
    Path(shard).unlink()
    assert "lacks its easy/train #2" in rows.command("check", EASY, env=OFFLINE, status=2).stderr
    assert rows.check(EASY)["data"]["used"] == 3


def test_revisions(hub, rows):
    first = hub.refs["main"]
    rows.command("fetch", EASY)
    hub.publish({"rows.jsonl": prompts_in("vwxyz").encode(), "rows.csv": b"prompt\nv\n"})
    hub.publish({"../x.jsonl": b"", "a.jsonl": prompts_in("a").encode()}, "refs/pr/1")
    assert rows.check({"hub": REPO})["data"]["used"] == 5
    assert rows.check({"hub": REPO, "revision": "refs/pr/1"})["sources"][0]["files"] == 1
    hub.requests.clear()
    assert rows.check(EASY | {"revision": first})["data"]["used"] == 3
    assert not hub.requests


def test_a_failing_hub(hub, rows):
    hub.faults["GET", "api/tree"] = [503]
    hub.faults["GET", "easy/train #1?.jsonl.gz"] = ["cut", "corrupt"]
    assert rows.check(EASY)["data"]["used"] == 3
    hub.faults["GET", "api/revision"] = [500]
    assert "using the cached copy" in rows.command("check", EASY).stderr


def test_parquet_shards(duckdb, hub, rows):
    def shard(*prompts):
        file = io.BytesIO()
        pq.write_table(pa.table({"prompt": prompts}), file)
        return file.getvalue()

    hub.publish({f"data/train-{i:05}-of-00020.parquet": shard(f"{i}") for i in range(20)})
    run = rows.run({"hub": REPO}, "data.shuffle=false")
    assert logged(run) == [f"{i}" for i in range(20)]


def test_refusals(hub, rows):
    for source, message in [
        ({"hub": REPO}, "no default subset; set `subset` to one of easy, hard"),
        (EASY | {"split": "train[:9]"}, "one of train, test, and take a part with `max_rows`"),
        (EASY | {"revision": "v9"}, 'has no revision "v9"'),
        ({"hub": "owner/other"}, "has no such data set"),
        ({"hub": "a/b/c"}, "not a Hub name"),
    ]:
        assert message in rows.command("fetch", source, status=2).stderr
    hub.token = "secret"
    assert f"{hub.url}/datasets/{REPO}, and set" in rows.command("fetch", EASY, status=2).stderr
    rows.command("fetch", EASY, env={"HF_TOKEN": "secret"})
    assert not any(r.headers["Authorization"] for r in hub.requests if r.host == "storage")
