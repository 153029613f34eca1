"""Shows which rows the program finds in files, through a model whose tokens are bytes.

PYTEST_DONT_REWRITE: test files import this module before they name it in `pytest_plugins`.
"""

import itertools
import json
import subprocess

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.commands import parse_lines


class Rows:
    def __init__(self, troupe, folder):
        self._troupe = troupe
        self._outputs = (folder / f"run{i}" for i in itertools.count())
        self.model = folder / "model"
        self.model.mkdir()
        pieces = ["<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        self.tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
        self.tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
        self.tokenizer.decoder = decoders.ByteLevel()
        self.tokenizer.add_special_tokens(["<eos>"])
        (self.model / "tokenizer_config.json").write_text('{"eos_token": "<eos>"}')
        self.tokenizer.save(str(self.model / "tokenizer.json"))
        shape = {"n_embd": 16, "n_head": 1, "n_layer": 1, "n_positions": 2048}
        shape |= {"model_type": "gpt2", "vocab_size": len(pieces), "eos_token_id": 0}
        (self.model / "config.json").write_text(json.dumps(shape))
        self.config = folder / "config.json"
        settings = {
            "algorithm": "remax",
            "output": "unused",
            "threads": 1,
            "policy": {"model": str(self.model), "init": "random"},
            "generator.max_new_tokens": 1,
            "reward.rule": "length",
            "rl.kl_coef": 0,
            "logging.samples": "all",
        }
        self.config.write_text(json.dumps(settings))

    def texts(self, path, *overrides, **options):
        """The text of each row, as `troupe tokenize` reads it."""
        printed = self._troupe("tokenize", self.model, "--input", path, *overrides, **options)
        return [self.tokenizer.decode(row["ids"]) for row in parse_lines(printed.stdout)]

    def error(self, path, *overrides, **options):
        arguments = ("tokenize", self.model, "--input", path, *overrides)
        return self._troupe(*arguments, status=2, **options).stderr

    def arguments(self, train, *overrides):
        return [self.config, f"data.train={json.dumps(train, default=str)}", *overrides]

    def command(self, name, train, *overrides, **options):
        return self._troupe(name, *self.arguments(train, *overrides), **options)

    def check(self, train, *overrides, **options):
        return json.loads(self.command("check", train, "--json", *overrides, **options).stdout)

    def run(self, train, *overrides, **options):
        """Trains, and gives the run folder."""
        output = next(self._outputs)
        self.command("run", train, f"output={output}", *overrides, **options)
        return output


def logged(run, field="prompt", file="samples.jsonl"):
    return [row[field] for row in parse_lines((run / file).read_text(encoding="utf-8"))]


def prompts_in(names):
    return "".join(json.dumps({"prompt": name}) + "\n" for name in names)


@pytest.fixture(scope="session")
def rows(troupe, tmp_path_factory):
    return Rows(troupe, tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="session")
def duckdb(program, rows, tmp_path_factory):
    """Skips the test if the library is absent; one that fails to load is a failure."""
    path = tmp_path_factory.mktemp("probe") / "empty.parquet"
    path.touch()
    command = [program, "tokenize", rows.model, "--input", path]
    if (
        b"libduckdb.so: cannot open shared object"
        in subprocess.run(command, capture_output=True, check=False).stderr
    ):
        pytest.skip("libduckdb is absent; scripts/duckdb.sh installs it")
