"""`troupe score` against transformers, and past 2^31 logits."""

import json
import math
import random
from functools import partial
from pathlib import Path

from bench.gpu.context import PRECISIONS, Check, Context, parse_lines, require, write_lines
from bench.gpu.shapes import Shape, random_ids, write_model

# Heads are 64 or 128 wide, in groups of 1 to 7. No vocabulary is a multiple of a tile.
SHAPES = {
    "gpt2": Shape("gpt2", 192, 2, 3, 3, 328, 1003),
    "llama": Shape("llama", 512, 2, 4, 2, 696, 1003),
    "qwen2": Shape("qwen2", 448, 2, 7, 1, 600, 1003),
    "qwen3": Shape("qwen3", 384, 2, 3, 1, 520, 1003),
    "bert": Shape("bert", 256, 2, 4, 4, 328, 1003),
}
LENGTHS = [2, 3, 15, 16, 17, 63, 64, 65, 127, 128, 129, 130, 255, 257, 300, 700]
LABELS = 32  # Enough logits for their error to be a steady figure.
FP32_TOLERANCE = 1e-4
RMS_MULTIPLE, WORST_MULTIPLE = 2, 3


def prepare(context: Context) -> Path:
    """A folder for each family, with rows to score and transformers' results for them."""
    root, rng = context.folder(), random.Random(0)
    for name, shape in SHAPES.items():
        folder = write_model(root / name, shape, LABELS if name == "bert" else 0)
        lengths = LENGTHS[:3] if context.tiny else LENGTHS
        write_lines(folder / "rows.jsonl", [{"ids": random_ids(rng, shape, n)} for n in lengths])
    write_model(root / "wide", wide_shape(context))
    context.python("torch_scores", context.torch_device, *root.iterdir())
    return root


def prepared(context: Context, name: str) -> Path:
    root: Path = context.once("scores", partial(prepare, context))
    return root / name


def score(context: Context, model: Path, rows: Path, *keys: str) -> list[list[float]]:
    output = context.troupe(
        "score", model, "--input", rows, f"device={context.device}", "threads=2", *keys
    )
    results = [row.get("logprobs") or row["logits"] for row in parse_lines(output.stdout)]
    require(all(None not in row for row in results), "a result is not finite")
    return results


def errors(values: list[float], exact: list[float]) -> tuple[float, float]:
    """The root mean square and the largest."""
    gaps = [abs(value - truth) for value, truth in zip(values, exact, strict=True)]
    return math.hypot(*gaps) / math.sqrt(len(gaps)), max(gaps)


def matches_transformers(context: Context, name: str, precision: str) -> str:
    folder = prepared(context, name)
    theirs = json.loads((folder / "scores.json").read_text(encoding="utf-8"))
    precision = context.precision(precision)
    rows = score(context, folder, folder / "rows.jsonl", f"precision={precision}")
    rms, worst = errors([value for row in rows for value in row], theirs["fp64"])
    their_rms, their_worst = errors(theirs[precision], theirs["fp64"])
    close = rms <= RMS_MULTIPLE * their_rms and worst <= WORST_MULTIPLE * their_worst
    return require(
        worst <= FP32_TOLERANCE if precision == "fp32" else close,
        f"error rms {rms:.1e}, max {worst:.1e}; PyTorch's {their_rms:.1e}, {their_worst:.1e}",
    )


def wide_shape(context: Context) -> Shape:
    return Shape("qwen2", 128, 1, 2, 1, 256, 200 if context.tiny else 151936)


def last_row_stands_alone(context: Context) -> str:
    folder, shape, rng = prepared(context, "wide"), wide_shape(context), random.Random(1)
    rows = [{"ids": random_ids(rng, shape, 4 if context.tiny else 1024)} for _ in range(16)]
    together, alone = (
        score(context, folder, write_lines(folder / name, part), "micro_batch_tokens=16384")
        for name, part in [("all.jsonl", rows), ("last.jsonl", rows[-1:])]
    )
    _, worst = errors(together[-1], alone[0])
    logits = sum(map(len, together)) * shape.vocabulary
    return require(worst == 0, f"{logits:,} logits; the last row differs by {worst:.2g}")


def checks(context: Context) -> list[Check]:
    return [
        Check("score a batch of over 2^31 logits", partial(last_row_stands_alone, context)),
        *(
            Check(f"score {name} {bits}", partial(matches_transformers, context, name, bits))
            for name in SHAPES
            for bits in PRECISIONS
        ),
    ]
