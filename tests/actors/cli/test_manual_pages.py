"""The manual's links lead somewhere, and its names are the program's."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    dead = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert not dead


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_the_reference_has_every_metric_that_the_source_names():
    source = "".join(file.read_text() for file in (ROOT / "actors").rglob("*.c"))
    logged = set(re.findall(r'(?:metrics_set|metrics_add|troupe_log)\([^,;]+,\s*"(\w+)"', source))
    listed = re.findall(r"`(?:time/|perf/|eval/)?(\w+)`", (DOCS / "metrics.md").read_text())
    assert len(logged) > 30 and not logged - set(listed)


def test_settings_of_other_trainers_map_to_keys_that_exist(troupe):
    keys = re.findall(r"^  ([\w.]+): ", troupe("run", "--help").stdout, flags=re.M)
    ours = "".join(re.findall(r"^\|.*\|(.*)\|$", (DOCS / "moving.md").read_text(), flags=re.M))
    named = set(re.findall(r"`(\w+\.[\w.]+)`", ours))
    assert len(named) > 50
    assert not [name for name in named if not any(f"{key}.".startswith(f"{name}.") for key in keys)]
