"""The results as Markdown."""

import os
import platform
import re
import statistics
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from bench.measure import Run, median_after_first
from bench.workloads import Workload

PHASES = ("generate", "score", "update", "sync")


@dataclass(frozen=True)
class Result:
    rounds: list[Run]
    peak_bytes: int = 0

    def median(self, key: str = "time/step") -> float:
        return median_after_first(self.rounds, key)

    def start_seconds(self) -> float:
        return statistics.median(run.seconds_to_first_step for run in self.rounds)


@dataclass(frozen=True)
class Training:
    workload: Workload
    sides: dict[str, Result]  # Troupe, best and plain; perhaps ReMax and bf16 too.
    ceiling: float  # FLOP a second.
    update_flops: float
    note: str

    def ratio_range(self) -> str:
        ours, peers = (self.sides[name].rounds for name in ("Troupe", "best"))
        pairs = zip(ours, peers, strict=True)
        ratios = [median_after_first([peer]) / median_after_first([own]) for own, peer in pairs]
        return f"{min(ratios):.2f} to {max(ratios):.2f}"

    def cells(self) -> dict[str, str]:
        own, best, plain = (self.sides[name] for name in ("Troupe", "best", "plain"))
        update_speed = self.update_flops / own.median("time/update")
        return {
            "Troupe, s": f"{own.median():.2f}",
            "Peer, s": f"{best.median():.2f}",
            "Ratio": f"{best.median() / own.median():.2f}",
            "By round": self.ratio_range(),
            "Target": f"{self.workload.target:g}",
            "To TRL's defaults": f"{plain.median() / own.median():.2f}",
            "Update, of ceiling": f"{update_speed / self.ceiling:.0%}",
            "Peak GB": f"{own.peak_bytes / 1e9:.2f} / {best.peak_bytes / 1e9:.2f}",
            "To first step, s": f"{own.start_seconds():.1f} / {best.start_seconds():.1f}",
        }

    def details(self) -> str:
        own = self.sides["Troupe"]
        names = [phase for phase in PHASES if f"time/{phase}" in own.rounds[0].steps[0]]
        phases = ", ".join(f"{name} {own.median(f'time/{name}'):.3f} s" for name in names)
        text = f"{phases}; ceiling {self.ceiling / 1e9:.0f} GFLOP/s; {self.note}"
        for name in ("ReMax", "bf16"):
            if other := self.sides.get(name):
                text += f"; {name} takes {other.median() / own.median():.0%} of the time"
                text += f" and {other.peak_bytes / own.peak_bytes:.0%} of the memory"
        return text


@dataclass(frozen=True)
class Decoding:
    workload: Workload
    own: list[float]  # Seconds, by round.
    peer: list[float]
    note: str

    def cells(self) -> dict[str, str]:
        own, peer = statistics.median(self.own), statistics.median(self.peer)
        ratios = [theirs / ours for ours, theirs in zip(self.own, self.peer, strict=True)]
        return {
            "Troupe, s": f"{own:.2f}",
            "Peer, s": f"{peer:.2f}",
            "Ratio": f"{peer / own:.2f}",
            "By round": f"{min(ratios):.2f} to {max(ratios):.2f}",
            "Target": f"{self.workload.target:g}",
        }

    def details(self) -> str:
        return self.note


def table(rows: list[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def render(results: list[Training | Decoding]) -> str:
    rows = [{"": result.workload.name} | result.cells() for result in results]
    notes = [f"- {r.workload.name}: {r.workload.describe()}; {r.details()}." for r in results]
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "") for key in header] for row in rows]
    return "\n".join([table([header, *cells]), "", *notes])


def cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text(encoding="utf-8")


def machine() -> str:
    info = cpu_info()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", info, re.MULTILINE))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    vectors = "AVX-512, " if " avx512f" in info else "AVX2, " if " avx2" in info else ""
    return f"{name}, {vectors}{len(os.sched_getaffinity(0))} CPUs"


def peer_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("trl", "transformers", "torch"))
