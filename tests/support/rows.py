"""Every row that the loader makes from a file. It needs only a tokenizer."""

import functools
import itertools
import json
import re
import subprocess

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from support.commands import parse_lines
from support.real_data import DATA
from support.tokenizer_families import FAMILIES

_KINDS = ["prompts", "pairs", "examples"]
_OVERLONG = ["drop", "keep_start", "keep_end", "error"]
_MARKUP = re.compile(r"<[|｜][^<>\s]+[|｜]>|<(?:start|end)_of_turn>|\[/?INST\]")


@functools.cache
def _family(name):
    return FAMILIES[name]().to_str()


def data_templates():
    """By model, those among the real data."""
    found = {p.parent.name: p.read_text() for p in DATA.glob("models/*/chat_template.jinja")}
    for path in DATA.glob("models/*/tokenizer_config.json"):
        if template := json.loads(path.read_text()).get("chat_template"):
            found[path.parent.name] = template
    return found


class Loader:
    def __init__(self, program, folder, template=None, family="gpt2", eos="</s>"):
        self._program, self._folder = program.parent / "tests" / "engines_data_loader", folder
        self._backend = Tokenizer.from_str(_family(family))
        self._backend.add_special_tokens(
            ["<s>", eos, *sorted(set(_MARKUP.findall(template or "")))]
        )
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=self._backend, chat_template=template, bos_token="<s>", eos_token=eos
        )
        self.tokenizer.save_pretrained(folder)
        self.stderr = ""

    def rows(self, kind, objects, status=0, overlong="drop", **options):
        path = self._folder / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in objects))
        options |= {"kind": _KINDS.index(kind), "overlong": _OVERLONG.index(overlong)}
        command = [self._program, self._folder, path, json.dumps(options)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        self.stderr = result.stderr
        assert result.returncode == status, result.stderr
        return parse_lines(result.stdout)

    def error(self, kind, row, **options):
        self.rows(kind, [row], status=2, **options)
        return self.stderr

    def text(self, ids):
        return self._backend.decode(ids, skip_special_tokens=False)

    def shown(self, kind, objects, **options):
        """Each row as text, with [the trained tokens] and then {the rejected ones}."""
        return [self._show(row) for row in self.rows(kind, objects, **options)]

    def _show(self, row):
        text = "".join(f"[{part}]" if trained else part for trained, part in self.parts(row))
        return text + (f"{{{self.text(row['rejected'])}}}" if row["rejected"] else "")

    def parts(self, row):
        """(trained, text) for each run of tokens."""
        runs = itertools.groupby(zip(*ids_and_mask(row), strict=True), key=lambda token: token[1])
        return [(trained, self.text([id_ for id_, _ in run])) for trained, run in runs]


def ids_and_mask(row):
    mask = [0] * len(row["prompt"]) + (row["trained"] or [1] * len(row["chosen"]))
    return row["prompt"] + row["chosen"], mask
