"""report.html, read back as a browser would."""

import json
import random
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest

from support.watched_runs import AWKWARD_TEXT, awkward_data, read_rows

pytest_plugins = ["support.telemetry_fixtures"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(path.read_bytes().decode())
        self.root = self.tree.close()
        self.figures = {figure[0].text: figure for figure in self.root.iter("figure")}
        for element in self.root.iter():
            assert element.tag not in ("script", "link", "img", "a")
            assert not re.search("nan|inf", " ".join(element.attrib.values()))

    def handle_starttag(self, tag, attrs):
        if tag != "meta":
            self.tree.start(tag, {name: value or "" for name, value in attrs})

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)

    def texts(self, path):
        return ["".join(element.itertext()) for element in self.root.iterfind(path)]

    def values(self, title, line):
        """Each such line's points, read off the figure's own axes."""
        figure = self.figures[title]

        def scale(axis, places):
            ticks = [float(t.text) for t in figure.iterfind(f".//text[@class='{axis}']")]
            slope = (ticks[-1] - ticks[0]) / (places[-1] - places[0])
            return lambda at: pytest.approx(
                ticks[0] + slope * (float(at) - places[0]), abs=abs(slope) * 0.3
            )

        x = scale("x", [float(t.get("x")) for t in figure.iterfind(".//text[@class='x']")])
        y = scale("y", [float(p.get("d").split()[1].split("H")[0]) for p in figure.iter("path")])
        return [
            [
                (x(a), y(b))
                for a, b in (point.split(",") for point in polyline.get("points").split())
            ]
            for polyline in figure.iterfind(f".//polyline[@class='{line}']")
        ]


def write_run(folder, rows, config=None):
    folder.mkdir()
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if config:
        (folder / "config.yaml").write_text(json.dumps(config))
    return folder


def test_a_runs_page_shows_its_numbers_and_keeps_its_text_as_text(watched, tmp_path):
    name = "<script>\"'&amp;"
    watched(*awkward_data(tmp_path), name=name)
    page, rows = Page(tmp_path / name / "report.html"), read_rows(tmp_path / name)
    assert page.texts(".//h1") == [str(tmp_path / name)]
    for title, key in (
        ("Reward", "reward"),
        ("KL to the reference, nats", "kl"),
        ("Length, tokens per reply", "length"),
    ):
        assert page.values(title, "faint") == [[(r["step"], r[f"train/{key}"]) for r in rows[1:]]]
        assert page.values(title, "dashed") == [[(r["step"], r[f"eval/{key}"]) for r in rows[::2]]]
    assert page.values("Reward against KL", "dashed") == [
        [(r["eval/kl"], r["eval/reward"]) for r in rows[::2]]
    ]
    assert {"Loss", "Where a step's time goes", "value_loss", "perf/tokens_per_second"} <= set(
        page.figures
    )

    pictures = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
    shown = AWKWARD_TEXT.translate(pictures)
    assert page.texts(".//span[@class='prompt']") == [shown] * 4
    samples = read_rows(tmp_path / name, "eval_samples.jsonl")
    responses = [samples[i]["response"].translate(pictures) for i in (0, 4, 1, 5)]
    assert page.texts(".//span[@class='response']") == responses and "\ufffd" in "".join(responses)
    assert all(text.endswith(f"label {shown}") for text in page.texts(".//small"))


def test_runs_are_compared(troupe, tmp_path):
    times = {"time/step": 4, "time/generate": 1, "time/update": 2}
    for name, slope in ("a", 1), ("b=2", 2):
        rows = [
            {"step": i, "train/reward": slope * i, "train/reward/<x>": i, **times}
            for i in (1, 2, 3)
        ]
        write_run(tmp_path / name, rows, {"seed": 0, "policy": {"lr": slope}})
    assert troupe("report", "a", "b=2", cwd=tmp_path).stdout == "./report.html\n"
    page = Page(tmp_path / "report.html")
    assert page.values("Reward", "mean") == [[(1, 1), (2, 2), (3, 3)], [(1, 2), (2, 4), (3, 6)]]
    assert page.texts(".//table[@id='settings']//td") == ["policy.lr", "1", "2"]
    assert "reward/<x>" in page.figures and "Loss" not in page.figures
    assert page.texts(".//figure//span") == ["generate 25%", "update 50%", "other 25%"] * 2


def test_without_evaluations_the_samples_are_the_first_and_last_steps(troupe, tmp_path):
    folder = write_run(tmp_path / "run", [])
    samples = [{"step": step, "response": f"{step}.{i}"} for step in (1, 10, 11) for i in range(6)]
    (folder / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in samples))
    assert "no whole row of metrics" in troupe("report", folder).stderr
    shown = Page(folder / "report.html").texts(".//span[@class='response']")
    assert shown == [f"{step}.{i}" for i in range(4) for step in (1, 11)]


def test_any_numbers_give_a_page_of_bounded_size(troupe, tmp_path):
    rng = random.Random(0)
    sizes = [0, 5e-324, 1e-40, 1e-9, 1, 1e30, 1.7e308]
    rows = [{"step": step} for step in range(3000)]
    for i in range(40):
        centre, spread, count = rng.choice(sizes), rng.choice(sizes), rng.choice([1, 2, 3000])
        for row in rows[:count]:
            value = max(min(centre * (-1) ** i + spread * rng.uniform(-1, 1), 1.7e308), -1.7e308)
            row[f"m/{i}"] = value if row["step"] == 0 or rng.random() > 0.1 else None
    troupe("report", write_run(tmp_path / "run", rows))
    page = Page(tmp_path / "run" / "report.html")
    assert len(page.figures) == 40
    for figure in page.figures.values():
        assert 2 <= len(list(figure.iter("path"))) <= 12
        assert all(len(line.get("points").split()) <= 400 for line in figure.iter("polyline"))


@pytest.mark.parametrize("ending", ["", "\r\n\r\n", '\n{"step": 3, "train/lo'])
def test_a_live_or_edited_record_is_read(troupe, tmp_path, ending):
    rows = '{"step": 1, "train/loss": 2}\n{"step": 2, "train/loss": 1}'
    (tmp_path / "metrics.jsonl").write_text(rows + ending)
    troupe("report", tmp_path, "--output", tmp_path / "page.html")
    assert Page(tmp_path / "page.html").values("Loss", "mean") == [[(1, 2), (2, 1)]]


def test_what_is_no_record_is_refused(troupe, tmp_path):
    assert "RUN_DIR is missing" in troupe("report", status=2).stderr
    assert "has no metrics.jsonl" in troupe("report", tmp_path, status=2).stderr
    metrics = tmp_path / "metrics.jsonl"
    metrics.write_text('{"step": 1}\n[1]\n')
    assert "metrics.jsonl:2: expected an object" in troupe("report", tmp_path, status=2).stderr
    assert ".html" in troupe("report", tmp_path, "--output", metrics, status=2).stderr
    assert not (tmp_path / "report.html").exists()
