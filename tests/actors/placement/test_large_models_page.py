"""docs/large-models.md shows what the planner prints. REWRITE_DOCS=1 brings it up to date."""

import json
import os
import re
import shlex
from pathlib import Path

PAGE = Path(__file__).resolve().parents[3] / "docs" / "large-models.md"
PARTS = re.compile(
    r"```sh\ntroupe (?P<command>.*)\n```\n\n```text\n(?s:.*?)```"
    r"|^\| `(?P<change>.*)` \|.*\| *$",
    re.MULTILINE,
)
PARAMETERS = {"8B": "8030.26M", "70B": "70553.71M"}  # As Meta's checkpoints have.


def test_the_page_is_the_planners_output(troupe, llamas, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"prompt": " ".join(["good"] * 256), "answer": "#### 5"}))
    data = ["data.train=null", "data.eval=null", "data.prompt_template=null"]
    data += [f"data={{train: {rows}, eval: {rows}}}"]
    words: list[str] = []

    def fill(part):
        if part["change"]:
            plan = json.loads(troupe(*words, *shlex.split(part["change"]), "--json").stdout)
            gpu = max(card["planned_bytes"] for card in plan["gpus"]) / 1e9
            host, step = plan["host"]["planned_bytes"] / 1e9, plan["estimate"]["step_seconds"]
            return f"| `{part['change']}` | {gpu:.0f} | {host:.0f} | {step:.0f} |"
        size = "70B" if "70b" in part["command"] else "8B"
        words[:] = [*shlex.split(part["command"]), *data, f"policy.model={llamas[size]}"]
        if "parallel=null" in part["command"]:
            refusal = troupe(*words, status=2).stderr
            shown = refusal[refusal.index("these layouts fit") :]
        else:
            result = troupe(*words)
            assert "warning" not in result.stderr and PARAMETERS[size] in result.stdout
            shown = result.stdout[result.stdout.index("actor ") : result.stdout.index("assumed of")]
        return f"```sh\ntroupe {part['command']}\n```\n\n```text\n{shown}```"

    page = PAGE.read_text()
    planned, count = PARTS.subn(fill, page)
    if os.environ.get("REWRITE_DOCS"):
        PAGE.write_text(page := planned)
    assert count == 11 and page == planned, "run this test with REWRITE_DOCS=1"
