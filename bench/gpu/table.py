"""Every result as one Markdown table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench import report
from bench.gpu.results import Entry
from bench.gpu.shapes import WORKLOADS, WorkloadG

HEADER = ["What", "Result", "Troupe", "Peer", "Ratio", "Target", "Notes"]
H100_TOKENS_PER_SECOND = 150_000  # For the 0.5B shape.
NOTE_CHARACTERS = 200
Line = list[str]


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def rate(tokens: int) -> Callable[[float], str]:
    return lambda seconds: f"{tokens / seconds:,.0f} tokens/s"


def duration(seconds: float) -> str:
    return f"{seconds:.3f} s"


@dataclass(frozen=True)
class Timings:
    """What one card measured at one shape."""

    workload: WorkloadG
    entries: dict[str, Entry]

    def figure(self, name: str, key: str) -> float | None:
        return self.entries[name].figures.get(key) if name in self.entries else None

    def cell(self, name: str, seconds: float | None, show: Callable[[float], str]) -> str:
        if seconds is not None:
            return show(seconds)
        return self.entries[name].status if name in self.entries else "not run"

    def versus(
        self, part: str, key: str, peer: str, target: float, show: Callable[[float], str]
    ) -> Iterator[Line]:
        names = [f"{part}, Troupe", f"{part}, {peer}"]
        if not any(name in self.entries for name in names):
            return
        ours, theirs = self.figure(names[0], key), self.figure(names[1], "seconds")
        result, ratio = "", ""
        if ours and theirs:
            result, ratio = verdict(theirs / ours >= target), f"{theirs / ours:.2f}x"
        cells = [self.cell(names[0], ours, show), self.cell(names[1], theirs, show)]
        entries = [self.entries[name] for name in names if name in self.entries]
        notes = "; ".join(e.detail for e in entries if e.detail and e.status == "pass")
        yield [f"{part}, against {peer}", result, *cells, ratio, f"{target:g}x", notes]

    def training(self, card: str) -> Iterator[Line]:
        tokens = self.workload.training_rows * self.workload.training_length
        yield from self.versus("training", "time/update", "transformers", 1.3, rate(tokens))
        seconds = self.figure("training, Troupe", "time/update")
        if seconds and "H100" in card and self.workload.name == "0.5B":
            met = verdict(tokens / seconds >= H100_TOKENS_PER_SECOND)
            target = rate(H100_TOKENS_PER_SECOND)(1)
            yield ["training, on an H100", met, rate(tokens)(seconds), "", "", target, ""]

    def sampling(self) -> Iterator[Line]:
        show = rate(self.workload.sequences * self.workload.new_tokens)
        yield from self.versus("sampling", "time/generate", "transformers", 5, show)
        yield from self.versus("sampling", "time/generate", "vLLM", 1, show)
        whole = self.figure("sampling, Troupe", "time/generate")
        prompts = self.figure("prompts, Troupe", "time/generate")
        bandwidth = self.figure("sampling, transformers", "bandwidth")
        if not whole:
            return
        times = {"sampling": whole}
        if prompts and prompts < whole:
            times["decoding alone"] = whole - prompts
        for name, seconds in times.items():
            what = f"{name}, against the bandwidth bound"
            if not bandwidth:
                yield [what, "", duration(seconds), "not run", "", "60%", ""]
                continue
            bound = self.workload.decoding_bytes() / bandwidth
            cells = [duration(seconds), duration(bound), f"{bound / seconds:.0%}", "60%"]
            note = f"decoding's weights and cache at a copy's {bandwidth / 1e9:,.0f} GB/s"
            yield [what, verdict(bound / seconds >= 0.6), *cells, note]

    def ppo(self) -> Iterator[Line]:
        yield from self.versus("ppo", "time/step", "TRL", 3, duration)
        if figures := "ppo, Troupe" in self.entries and self.entries["ppo, Troupe"].figures:
            sync, gap = figures["time/sync"], figures["gap"]
            phases = ", ".join(f"{p} {duration(figures[f'time/{p}'])}" for p in report.PHASES[:3])
            shown = f"{sync * 1e3:.1f} ms"
            yield ["ppo, weight sync", verdict(sync <= 0.01), shown, "", "", "10 ms", phases]
            yield ["ppo, log-probability gap", verdict(gap == 0), f"{gap:.2g}", "", "", "0", ""]


def card_lines(card: str, entries: list[Entry]) -> Iterator[Line]:
    yield [card, "", "", "", "", "", "; ".join(dict.fromkeys(entry.versions for entry in entries))]
    for entry in sorted(entries, key=lambda entry: (entry.group, entry.name)):
        if entry.group not in WORKLOADS or entry.status == "FAIL":
            note = " ".join(entry.detail.replace("|", "/").split())[:NOTE_CHARACTERS]
            yield [f"{entry.group}: {entry.name}", entry.status, "", "", "", "", note]
    for name, workload in WORKLOADS.items():
        timings = Timings(workload, {entry.name: entry for entry in entries if entry.group == name})
        for what, *cells in [*timings.training(card), *timings.sampling(), *timings.ppo()]:
            yield [f"{name}: {what}", *cells]


def render(entries: list[Entry]) -> str:
    """Figures are only ever compared with those of the same card."""
    lines = [HEADER]
    for card in dict.fromkeys(entry.card for entry in entries):
        lines += card_lines(card, [entry for entry in entries if entry.card == card])
    return report.table(lines)
