"""The results folder. A result is saved as it arrives, and replaces any of the same name."""

import json
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    card: str
    versions: str
    group: str  # A part that checks, or the shape that was timed.
    name: str
    status: str  # pass, FAIL, skipped or not installed.
    detail: str = ""
    figures: dict[str, float] = field(default_factory=dict)


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "results.json"
        self.lock = threading.Lock()
        saved = json.loads(self.path.read_text(encoding="utf-8")) if self.path.exists() else []
        self.entries = [Entry(**fields) for fields in saved]

    def add(self, entry: Entry) -> None:
        with self.lock:
            entries = {(e.card, e.group, e.name): e for e in [*self.entries, entry]}
            self.entries = list(entries.values())
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_suffix(".draft")
            draft.write_text(json.dumps(list(map(asdict, self.entries)), indent=1), "utf-8")
            draft.replace(self.path)

    def log(self, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.lock, (self.folder / "log.txt").open("a", encoding="utf-8") as file:
            print(text, file=file)
