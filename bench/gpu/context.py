"""What every part shares: the host, the time limit, child processes and the results."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bench.gpu.results import Entry, Results
from bench.measure import POLL_SECONDS, BenchmarkError, Row, read_steps

ROOT = Path(__file__).resolve().parents[2]
PRECISIONS = ("bf16", "fp16", "fp32")
LOGGED_CHARACTERS = 30_000
Settings = dict[str, object]


class Skipped(Exception):
    """The check cannot be judged in a rehearsal."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]  # Says what it saw, or raises.
    alone: bool = False


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str


def require(condition: bool, message: str) -> str:
    if not condition:
        raise BenchmarkError(message)
    return message


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def parse_lines(text: str) -> list[Row]:
    return [json.loads(line) for line in text.splitlines()]


def write_lines(path: Path, rows: Sequence[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def first_gpu() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def query_gpu(fields: str) -> list[str]:
    return [
        "nvidia-smi",
        "-i",
        first_gpu(),
        f"--query-gpu={fields}",
        "--format=csv,noheader,nounits",
    ]


def child_environment(args: argparse.Namespace, scratch: Path) -> dict[str, str]:
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "TMPDIR": str(scratch)}
    environment |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": first_gpu()}
    # Outside the scratch folder, so that the peers compile only once on a host.
    cache = scratch.with_name(f"troupe-inductor-{os.getuid()}")
    environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    # PyTorch's own cuBLASLt and NCCL: the host may have no other, and both sides then use the same.
    nvidia = importlib.util.find_spec("nvidia")
    roots = nvidia and nvidia.submodule_search_locations or []
    folders = [f"{root}/{package}/lib" for root in roots for package in ("cu13", "nccl")]
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *folders]
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if args.device == "emulator":
        module = args.program.resolve().parent / "tests" / "libtroupe_cuda_emulated.so"
        environment["TROUPE_CUDA_MODULE"] = str(module)
    return environment


def installed_versions() -> Iterator[str]:
    for name in ("torch", "transformers", "trl", "vllm"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield f"{name} {importlib.metadata.version(name)}"


class Context:
    def __init__(self, args: argparse.Namespace, results: Results, scratch: Path) -> None:
        self.args, self.results, self.scratch = args, results, scratch
        self.program = args.program.resolve()
        self.on_gpu = args.device == "cuda"
        self.tiny = args.shape == "tiny"
        self.device = "cpu" if args.device == "cpu" else "cuda"
        self.torch_device = "cuda" if self.on_gpu else "cpu"
        self.environment = child_environment(args, scratch)
        self.deadline = 0.0
        self.lock = threading.Lock()
        self.shared: dict[str, Future[Any]] = {}
        self.card = self.find_card() if self.on_gpu else f"No GPU: a rehearsal on the {args.device}"
        version = subprocess.check_output([self.program, "--version"], text=True).strip()
        self.versions = ", ".join([version, *installed_versions()])

    @staticmethod
    def find_card() -> str:
        try:
            line = subprocess.check_output(query_gpu("name,driver_version"), text=True)
        except (OSError, subprocess.CalledProcessError):
            return ""
        return line.strip().replace(", ", ", driver ")

    def precision(self, wanted: str) -> str:
        return "fp32" if self.device == "cpu" else wanted

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def interrupt(self) -> None:
        self.deadline = 0  # Each thread now ends its child.
        sys.exit("error: interrupted")

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        self.deadline = start + self.args.limit
        yield
        say(f"Part {name} took {time.monotonic() - start:.0f} s")

    def once(self, key: str, work: Callable[[], Any]) -> Any:
        """Work that several checks need is done by the first, and fails them all if it fails."""
        mine: Future[Any] = Future()
        with self.lock:
            future = self.shared.setdefault(key, mine)
        if future is mine:
            try:
                mine.set_result(work())
            except Exception as error:
                mine.set_exception(error)
        return future.result()

    def record(self, group: str, name: str, status: str, detail: str, **figures: float) -> None:
        self.results.add(Entry(self.card, self.versions, group, name, status, detail, figures))
        say(f"{status}: {group}, {name}: {detail}")

    @contextlib.contextmanager
    def recording_failure(self, group: str, name: str) -> Iterator[None]:
        try:
            yield
        except Skipped as reason:
            self.record(group, name, "skipped", str(reason))
        except BenchmarkError as error:
            self.record(group, name, "FAIL", str(error))
        except Exception as error:  # Such as output of an unexpected form.
            self.results.log(traceback.format_exc())
            self.record(group, name, "FAIL", repr(error))

    def run_checks(self, part: str, checks: list[Check]) -> None:
        def run(check: Check) -> None:
            with self.recording_failure(part, check.name):
                self.record(part, check.name, "pass", check.run())

        chosen = [check for check in checks if re.search(self.args.match, check.name)]
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(pool.map(run, [check for check in chosen if not check.alone]))
        for check in chosen:
            if check.alone:
                run(check)

    def call(
        self,
        *command: object,
        status: int = 0,
        until: Callable[[], bool] = lambda: False,
        environment: dict[str, str] | None = None,
    ) -> Output:
        """Runs a command to its end, or until `until` holds, within the part's time."""
        words, start = list(map(str, command)), time.monotonic()
        late = f"stopped at the part's limit of {self.args.limit} s"
        require(start < self.deadline, late)
        folder = self.folder()
        paths = [folder / "stdout", folder / "stderr"]
        with paths[0].open("w") as out, paths[1].open("w") as err:
            process = subprocess.Popen(
                words,
                stdout=out,
                stderr=err,
                cwd=ROOT,
                env=self.environment | (environment or {}),
                start_new_session=True,
            )
        try:
            while process.poll() is None and not until() and time.monotonic() < self.deadline:
                time.sleep(POLL_SECONDS)
        finally:
            ended = process.poll()
            end_group(process)
        output = Output(*(path.read_text("utf-8", "replace") for path in paths))
        shutil.rmtree(folder)
        text = [line for line in output.stdout.splitlines() if not line.startswith('{"ids"')]
        lines = [*text, *output.stderr.splitlines()]
        heading = f"$ {shlex.join(words)}\n[status {ended}, {time.monotonic() - start:.1f} s]"
        self.results.log("\n".join([heading, abridged("\n".join(lines))]))
        if ended is None:
            require(until(), late)
        else:
            last = " / ".join(filter(None, map(str.strip, lines[-3:])))
            require(ended == status, f"exit status {ended}: {last[-400:]}")
        return output

    def troupe(self, *arguments: object, status: int = 0) -> Output:
        return self.call(self.program, *arguments, status=status)

    def python(self, module: str, *arguments: object) -> Output:
        return self.call(sys.executable, "-m", f"bench.gpu.{module}", *arguments)

    def config(self, settings: Settings) -> Path:
        """A config file whose run folder is `run` beside it. `settings` has dotted keys."""
        path = self.folder() / "config.json"
        whole = {"output": path.with_name("run"), "device": self.device, "checkpoint": {"keep": 0}}
        whole.update(settings)
        path.write_text(json.dumps(whole, default=str), encoding="utf-8")
        self.results.log(f"{path}: {path.read_text(encoding='utf-8')}")
        return path

    def steps_of(self, settings: Settings, *overrides: str) -> list[Row]:
        """Stops the run after its last step, as saving gigabytes of random weights takes long."""
        config, steps = self.config(settings), settings["steps"]
        run = config.with_name("run")
        self.call(
            self.program, "run", config, *overrides, until=lambda: len(read_steps(run)) == steps
        )
        rows = read_steps(run)
        self.results.log("\n".join(map(json.dumps, rows)))
        shutil.rmtree(run)
        require(len(rows) == steps, f"{len(rows)} steps, not {steps}")
        return rows


def abridged(text: str) -> str:
    half = LOGGED_CHARACTERS // 2
    return text if len(text) <= LOGGED_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def end_group(process: "subprocess.Popen[bytes]") -> None:
    """Waits for the children too, as they hold GPU memory until they are gone."""
    family = []
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        if process.returncode is None:
            family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for child in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
            while child.status() != psutil.STATUS_ZOMBIE or child.num_threads() > 1:
                time.sleep(POLL_SECONDS)
