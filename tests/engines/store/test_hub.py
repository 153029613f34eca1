"""Hub downloads, through the program, against a loopback Hub and against huggingface_hub."""

import json
import os
import subprocess
import threading
import time

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.hub_server import REPO, Hub, etag_of

TOKENIZER, WEIGHTS, INDEX = "tokenizer.json", "model.safetensors", "model.safetensors.index.json"
WIDTH, VOCABULARY, POSITIONS = 16, 257, 32


def tokenizer_json(reverse=False):
    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=reverse), "<|endoftext|>"]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(alphabet[-1:])
    return tokenizer.to_str().encode()


def gpt2_tensors():
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    for name, shape in {
        "h.0.ln_1": (WIDTH,),
        "h.0.attn.c_attn": (WIDTH, 3 * WIDTH),
        "h.0.attn.c_proj": (WIDTH, WIDTH),
        "h.0.ln_2": (WIDTH,),
        "h.0.mlp.c_fc": (WIDTH, 4 * WIDTH),
        "h.0.mlp.c_proj": (4 * WIDTH, WIDTH),
        "ln_f": (WIDTH,),
    }.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    return {
        f"transformer.{name}": random.normal(0, 0.3, shape).astype(np.float16)
        for name, shape in shapes.items()
    }


CONFIG = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "n_embd": WIDTH,
    "n_head": 2,
    "n_layer": 1,
    "n_positions": POSITIONS,
    "vocab_size": VOCABULARY,
    "bos_token_id": VOCABULARY - 1,
    "eos_token_id": VOCABULARY - 1,
}
FILES = {
    "README.md": b"Never needed.",
    "tokenizer_config.json": b'{"eos_token": "<|endoftext|>"}',
    TOKENIZER: tokenizer_json(),
    "config.json": json.dumps(CONFIG).encode(),
    WEIGHTS: safetensors.numpy.save(gpt2_tensors()),
}


def without(*names):
    return {name: content for name, content in FILES.items() if name not in names}


def with_shards():
    """The same weights, exactly widened and split in two."""
    tensors = {name: tensor.astype(np.float32) for name, tensor in gpt2_tensors().items()}
    shard_of = {
        name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)
    }
    shards = {
        shard: safetensors.numpy.save({n: t for n, t in tensors.items() if shard_of[n] == shard})
        for shard in shard_of.values()
    }
    return {**without(WEIGHTS), **shards, INDEX: json.dumps({"weight_map": shard_of}).encode()}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.jsonl"
    path.write_text('{"text": "Hello, Hub"}\n')
    return path


@pytest.fixture(scope="module")
def expected(troupe, rows, tmp_path_factory):
    """What a command prints for the same files in a plain folder."""
    folder = tmp_path_factory.mktemp("model")
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    return lambda command: troupe(command, folder, "--input", rows).stdout


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def hub(monkeypatch, cache):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_", "TRANSFORMERS_")):
            monkeypatch.delenv(name)
    hub = Hub()
    hub.publish(FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield hub
    hub.close()


@pytest.fixture
def run(troupe, hub, rows):
    def run(command, model=REPO, status=0, **env):
        return troupe(command, model, "--input", rows, status=status, env=env, timeout=60)

    return run


def blobs(cache):
    return cache / "models--owner--tiny" / "blobs"


def ranges(hub, file):
    return [request.headers["Range"] for request in hub.downloads(file)]


@pytest.mark.parametrize("is_mirror", [False, True])
def test_fetches_only_what_is_needed_and_only_once(hub, run, expected, is_mirror):
    hub.is_mirror = is_mirror
    assert run("tokenize").stdout == expected("tokenize")
    assert [r.file for r in hub.downloads()] == ["tokenizer_config.json", TOKENIZER]
    assert run("score").stdout == expected("score")
    assert [r.file for r in hub.downloads()][2:] == ["config.json", WEIGHTS]
    hub.requests.clear()
    assert run("score").stdout == expected("score")
    assert len(hub.requests) == 1


def test_shards(hub, run, expected):
    hub.publish(with_shards())
    assert run("score").stdout == expected("score")
    hub.requests.clear()
    run("score")
    assert len(hub.requests) == 1


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_repository_with_only_a_tokenizer(hub, run, expected, is_mirror):
    hub.is_mirror = is_mirror
    hub.publish(without("config.json", WEIGHTS))
    assert run("tokenize").stdout == expected("tokenize")
    assert "owner/tiny has no config.json" in run("score", status=2).stderr


def test_a_renamed_repository(run, expected):
    assert run("score", "old-name").stdout == expected("score")


def test_a_new_commit_reuses_unchanged_files(hub, run, expected):
    run("tokenize")
    hub.publish({**FILES, TOKENIZER: tokenizer_json(reverse=True)})
    newer = run("tokenize").stdout
    assert newer != expected("tokenize")
    assert run("tokenize", HF_HUB_OFFLINE="1").stdout == newer
    assert len(hub.downloads("tokenizer_config.json")) == 1


def test_huggingface_hub_reads_our_cache(run, cache):
    run("score")
    for name, content in without("README.md").items():
        path = huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, local_files_only=True)
        with open(path, "rb") as file:
            assert file.read() == content
    absent = huggingface_hub.try_to_load_from_cache(REPO, "added_tokens.json", cache_dir=cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(cache)
    assert [(repo.repo_id, repo.nb_files) for repo in scan.repos] == [(REPO, 4)]
    assert not scan.warnings


def test_we_read_the_cache_of_huggingface_hub(hub, run, expected, cache):
    """This also holds the loopback Hub to the real client's idea of the protocol."""
    for name in FILES:
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert run("score", HF_HUB_OFFLINE="true").stdout == expected("score")
    assert not hub.requests
    assert run("score").stdout == expected("score")
    assert not hub.downloads()


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", "place"),
        ("HF_HOME", "place/hub"),
        ("XDG_CACHE_HOME", "place/huggingface/hub"),
    ],
)
def test_cache_location(run, tmp_path, variable, below):
    run("tokenize", **{"HOME": str(tmp_path), "HF_HOME": "", variable: "~/place"})
    assert blobs(tmp_path / below).is_dir()


def test_a_cut_transfer_resumes(hub, run, expected):
    hub.faults["GET", WEIGHTS] = ["cut"]
    assert run("score").stdout == expected("score")
    assert ranges(hub, WEIGHTS) == [None, f"bytes={len(FILES[WEIGHTS]) // 2}-"]


@pytest.mark.parametrize("faults", [["stall"], ["cut", "no range"], ["corrupt"], [429, 503, 500]])
def test_passing_faults_are_survived(hub, run, expected, faults):
    hub.faults["GET", TOKENIZER] = list(faults)
    assert run("tokenize", HF_HUB_DOWNLOAD_TIMEOUT="1").stdout == expected("tokenize")
    assert len(hub.downloads(TOKENIZER)) == len(faults) + (faults[-1] != "no range")


def test_metadata_requests_are_retried(hub, run, expected):
    hub.faults["HEAD", "config.json"] = [503, 429]
    hub.faults["HEAD", TOKENIZER] = [502]
    assert run("tokenize").stdout == expected("tokenize")


def test_the_next_run_resumes(hub, run, expected):
    hub.faults["GET", TOKENIZER] = ["cut"] + [503] * 7
    assert "HTTP status 503" in run("tokenize", status=1).stderr
    run("tokenize", status=2, HF_HUB_OFFLINE="1")
    assert run("tokenize").stdout == expected("tokenize")
    assert ranges(hub, TOKENIZER)[-1] == f"bytes={len(FILES[TOKENIZER]) // 2}-"


@pytest.mark.parametrize("extra_bytes", [-100, 0, 100])
def test_a_wrong_leftover_is_discarded(run, expected, cache, extra_bytes):
    blobs(cache).mkdir(parents=True)
    leftover = blobs(cache) / f"{etag_of(TOKENIZER, FILES[TOKENIZER])}.incomplete"
    leftover.write_bytes(b"x" * (len(FILES[TOKENIZER]) + extra_bytes))
    assert run("tokenize").stdout == expected("tokenize")


def test_a_deleted_blob_is_fetched_again(run, expected, cache):
    run("tokenize")
    (blobs(cache) / etag_of(TOKENIZER, FILES[TOKENIZER])).unlink()
    assert run("tokenize").stdout == expected("tokenize")


@pytest.mark.parametrize("file", [TOKENIZER, WEIGHTS])
def test_a_bad_checksum_never_enters_the_cache(hub, run, cache, file):
    hub.faults["GET", file] = ["corrupt"] * 2
    assert "checksum" in run("score", status=1).stderr
    assert not (blobs(cache) / etag_of(file, FILES[file])).exists()


def test_concurrent_runs_share_one_download(hub, program, rows, expected):
    release = threading.Event()
    hub.faults["GET", "tokenizer_config.json"] = [release]
    command = [program, "tokenize", REPO, "--input", rows]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    first = subprocess.Popen(command, **pipes)
    while not hub.downloads() and first.poll() is None:
        release.wait(0.01)
    second = subprocess.Popen(command, **pipes)
    notice = second.stderr.readline()
    release.set()
    assert [p.communicate(timeout=60)[0] for p in (first, second)] == [expected("tokenize")] * 2
    assert "waiting for another process" in notice
    assert len(hub.downloads()) == 2


def test_the_token_reaches_the_hub_alone(hub, run, expected):
    hub.token = "hf_test"
    assert "is gated" in run("score", status=2).stderr
    assert "token is valid" in run("score", status=2, HF_TOKEN="hf_other").stderr
    assert run("score", HF_TOKEN="hf_test").stdout == expected("score")
    assert [r.headers["Authorization"] for r in hub.requests if r.host == "storage"] == [None]


def test_the_token_file(hub, run, cache):
    hub.token = "hf_test"
    cache.parent.mkdir()
    (cache.parent / "token").write_bytes(b"hf_test\r\n")
    run("tokenize", status=2, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    run("tokenize")


def test_the_token_variable_of_older_clients(hub, run):
    hub.token = "hf_test"
    run("tokenize", HUGGING_FACE_HUB_TOKEN="hf_test")


GATED = {"X-Error-Code": "GatedRepo"}
EXPIRED = {"X-Error-Message": "Invalid credentials in Authorization header"}
NARROW = {"X-Error-Message": "Please enable access to public gated repositories in your token"}


@pytest.mark.parametrize(
    ("refusal", "token", "advice"),
    [
        ((401, GATED), "", "terms at {url}/owner/tiny, and set HF_TOKEN to a token from {url}/"),
        ((403, {**GATED, "X-Error-Message": "It awaits a review"}), "hf_a", "says: It awaits"),
        ((403, NARROW), "hf_a", "may read gated repositories (it comes from HF_TOKEN)"),
        ((401, EXPIRED), "hf_a", "the token in HF_TOKEN is wrong or has expired"),
        ((403, {"X-Error-Message": "Access to this resource is disabled."}), "", "been disabled"),
    ],
)
def test_each_refusal_has_its_advice(hub, run, refusal, token, advice):
    hub.refusal = refusal
    said = run("tokenize", status=2, HF_TOKEN=token).stderr
    assert advice.format(url=hub.url) in said and "spelling" not in said and "hf_a" not in said


def test_a_rate_limit_is_waited_out(hub, run):
    hub.faults["HEAD", "config.json"] = [(429, {"RateLimit": '"resolvers";r=0;t=0'})]
    start = time.monotonic()
    run("tokenize")
    assert time.monotonic() >= start + 1
    hub.refusal = (429, {"Retry-After": 0})
    assert "set HF_TOKEN for a higher one" in run("score", status=1).stderr


def test_an_endpoint_that_redirects_to_another(hub, run, expected):
    mirror = Hub()
    mirror.moved_to = hub.url
    printed = run("score", HF_ENDPOINT=mirror.url, HF_TOKEN="hf_test").stdout
    mirror.close()
    assert printed == expected("score")
    assert not any(request.headers["Authorization"] for request in hub.requests)


def test_a_cache_without_links(hub, run, expected, cache):
    run("tokenize")
    commit = hub.publish(FILES)
    assert run("score", HF_HUB_DISABLE_SYMLINKS="1").stdout == expected("score")
    files = list((blobs(cache).parent / "snapshots" / commit).iterdir())
    assert len(files) == len(hub.downloads()) == 4 and not any(f.is_symlink() for f in files)
    assert not huggingface_hub.scan_cache_dir(cache).warnings


def test_variables_in_the_cache_path_are_expanded(run, tmp_path):
    run("tokenize", SCRATCH=str(tmp_path), WHO="me", HF_HOME="$SCRATCH/${WHO}s/$UNSET_NAME")
    assert blobs(tmp_path / "mes" / "$UNSET_NAME" / "hub").is_dir()


def test_the_cache_stands_in_for_a_failing_hub(hub, run, expected):
    run("tokenize")
    hub.publish({**FILES, TOKENIZER: tokenizer_json(reverse=True)})
    hub.faults["GET", TOKENIZER] = [503] * 8
    unfinished_update = run("tokenize")
    hub.faults["HEAD", "config.json"] = [503] * 5
    for result in (unfinished_update, run("tokenize")):
        assert result.stdout == expected("tokenize")
        assert "using the cached copy" in result.stderr
    assert "asking the Hub failed" in run("score", status=1).stderr
    hub.close()
    assert run("tokenize").stdout == expected("tokenize")


def test_offline_sends_nothing(hub, run):
    assert "HF_HUB_OFFLINE" in run("tokenize", status=2, HF_HUB_OFFLINE="1").stderr
    assert "TRANSFORMERS_OFFLINE" in run("tokenize", status=2, TRANSFORMERS_OFFLINE="1").stderr
    assert not hub.requests
    run("tokenize", TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="0")


def test_mistakes_are_bad_input(hub, run):
    assert "check the spelling" in run("tokenize", "owner/typo", status=2).stderr
    assert "no such folder" in run("tokenize", "./owner/tiny", status=2).stderr
    assert "HF_ENDPOINT" in run("tokenize", status=2, HF_ENDPOINT="127.0.0.1").stderr
    assert "seconds" in run("tokenize", status=2, HF_HUB_DOWNLOAD_TIMEOUT="soon").stderr
    hub.refs.clear()
    assert 'no revision "main"' in run("tokenize", status=2).stderr
    hub.is_mirror = True
    assert 'no such model at revision "main"' in run("tokenize", status=2).stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({**without(WEIGHTS), "pytorch_model.bin": b""}, "pickle format"),
        ({**without(WEIGHTS, "config.json"), "adapter_model.safetensors": b""}, "PEFT adapter"),
        ({"tiny.Q8_0.gguf": b""}, "GGUF format"),
        (without(TOKENIZER), "has no tokenizer.json or vocab.txt"),
        ({**without(WEIGHTS), INDEX: b'{"weight_map": {"a": "lost"}}'}, "has no lost"),
        ({**without(WEIGHTS), INDEX: b'{"weight_map": {"a": "../../out"}}'}, "plain file name"),
    ],
)
def test_unusable_repositories(hub, run, files, message):
    hub.publish(files)
    assert message in run("score", status=2).stderr


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
def test_headers_never_become_paths(hub, run, cache, header):
    hub.forged_headers = {header: "../../../".ljust(40, "a")}
    assert "no valid" in run("tokenize", status=1).stderr
    assert not cache.parent.exists()


@pytest.mark.real_models
def test_the_real_hub(troupe, rows, tmp_path):
    name = "distilbert/distilgpt2"
    result = troupe("tokenize", name, "--input", rows, env={"HF_HUB_CACHE": str(tmp_path)})
    path = huggingface_hub.hf_hub_download(
        name, TOKENIZER, cache_dir=tmp_path, local_files_only=True
    )
    assert json.loads(result.stdout)["ids"] == Tokenizer.from_file(path).encode("Hello, Hub").ids
