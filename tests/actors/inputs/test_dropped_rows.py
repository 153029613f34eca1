"""Rows that cannot be trained on are named before any step, however late in the file."""

import json

from support.live_runs import TINY


def test_late_rows_are_named_before_the_first_step(troupe, tmp_path):
    usable, twenty = {"prompt": "the", "chosen": " cat", "rejected": " dog"}, " the" * 20
    rows = [usable] * 899 + [usable | {"prompt": twenty}]
    rows.append(usable | {"chosen": twenty + " cat", "rejected": twenty + " dog"})
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = f"data={{train: {pairs}, eval: null, max_length: 16, shuffle: false}}"
    said = troupe("run", *TINY, "algorithm=dpo", "steps=1", data, f"output={tmp_path / 'run'}")
    assert said.stderr.index("lines 900, 901") < said.stderr.index("step 1/1")
