"""TRL on a workload: as it comes, and with the fastest settings that a search finds."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from bench.measure import BenchmarkError
from bench.report import cpu_info
from bench.workloads import Inputs, Workload

# Keep freed memory, on huge pages, so that large tensors are not faulted in afresh every time.
GLIBC_TUNABLES = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "mmap_max=0", f"trim_threshold={1 << 40}")
)


@dataclass(frozen=True)
class Tuning:
    blas: str
    micro_batch: int
    rollout_batch: int = 0  # Only PPO has it.
    threads: int = 0  # 0: PyTorch chooses, and takes one for each physical core.

    def describe(self) -> str:
        rollouts = f", rollout batches of {self.rollout_batch}" if self.rollout_batch else ""
        library = "MKL" if self.blas == "mkl" else "OpenBLAS"
        threads = f", {self.threads} threads" if self.threads else ""
        return f"{library}, micro-batches of {self.micro_batch}{rollouts}{threads}"


def find_openblas() -> Path:
    """The OpenMP build, which shares PyTorch's threads where the pthread one would fight them."""
    for path in Path("/usr/lib").glob("*/openblas-openmp/libopenblas.so.0"):
        return path
    raise BenchmarkError("OpenBLAS is missing: install libopenblas0-openmp")


def peer_environment(tuning: Tuning | None) -> dict[str, str]:
    environment = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    if not tuning:
        return environment
    environment["GLIBC_TUNABLES"] = GLIBC_TUNABLES
    if tuning.threads:
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(tuning.threads))
    # PyTorch holds MKL but calls sgemm_ through the dynamic linker, so this replaces it.
    if tuning.blas == "openblas":
        environment["LD_PRELOAD"] = str(find_openblas())
        # It takes processors that are newer than itself, such as Zen 5, for AVX2 ones.
        if " avx512bw" in cpu_info():
            environment["OPENBLAS_CORETYPE"] = "SkylakeX"
    return environment


@dataclass(frozen=True)
class Trl:
    workload: Workload
    inputs: Inputs
    tuning: Tuning | None  # None is TRL as it comes.

    def command(self, output: Path, steps: int) -> list[str]:
        script = "groups" if self.workload.samples_per_prompt > 1 else self.workload.algorithm
        return [
            *(sys.executable, "-m", f"bench.trl_{script}"),
            *(self.workload.name, str(self.inputs.folder), str(output), str(steps)),
            json.dumps(self.tuning and asdict(self.tuning)),
        ]

    def environment(self) -> dict[str, str]:
        return peer_environment(self.tuning)


def tuning_choices(workload: Workload) -> dict[str, list[Any]]:
    sizes = [1, 2, 4, 8] if workload.pair_lengths else [16, 8, 4]
    choices: dict[str, list[Any]] = {"blas": ["openblas", "mkl"], "micro_batch": sizes}
    if psutil.cpu_count(logical=False) != psutil.cpu_count():
        choices["threads"] = [0, len(os.sched_getaffinity(0))]
    return choices | ({"rollout_batch": [16, 8]} if workload.algorithm == "ppo" else {})


def fastest_tuning(choices: dict[str, list[Any]], seconds: Callable[[Tuning], float]) -> Tuning:
    """Starts from each setting's first choice and varies one setting at a time."""
    best = Tuning(**{name: values[0] for name, values in choices.items()})
    timed: dict[Tuning, float] = {}
    for name, values in choices.items():
        if len(values) > 1:
            candidates = [replace(best, **{name: value}) for value in values]
            timed |= {tuning: seconds(tuning) for tuning in candidates if tuning not in timed}
            best = min(candidates, key=timed.__getitem__)
    return best
