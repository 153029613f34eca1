"""transformers in a bare loop: python -m bench.families.peer TASK INPUTS OUTPUT STEPS BLAS."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.families.tasks import BEAMS, LEARNING_RATE, TASKS, Task
from bench.trl_process import load_model, require_openblas
from bench.workloads import Inputs

Rows = list[dict[str, Any]]


def make_batch(task: Task, tokenizer: Any, rows: Rows) -> dict[str, Any]:
    def ids(name: str) -> Any:
        return torch.tensor([tokenizer.encode(row[name]) for row in rows])

    if task.algorithm == "sft":
        return {"input_ids": ids("prompt"), "labels": ids("completion")}
    if task.algorithm == "beams":
        return {"input_ids": ids("prompt")}
    tokens = ids("text")
    if task.algorithm == "mlm":
        return dict(transformers.DataCollatorForLanguageModeling(tokenizer)(list(tokens)))
    if task.algorithm == "classify":
        return {"input_ids": tokens, "labels": torch.tensor([row["label"] for row in rows])}
    return {"input_ids": tokens, "labels": tokens}


def training(task: Task, model: Any) -> Callable[[dict[str, Any]], None]:
    """Without dropout, as Troupe is by default."""
    model.eval()
    model.config.output_router_logits = bool(task.config)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

    def step(batch: dict[str, Any]) -> None:
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def searching(task: Task, model: Any) -> Callable[[dict[str, Any]], None]:
    length = {"min_new_tokens": task.reply_tokens, "max_new_tokens": task.reply_tokens}

    def step(batch: dict[str, Any]) -> None:
        mask = torch.ones_like(batch["input_ids"])
        model.generate(**batch, **length, attention_mask=mask, num_beams=BEAMS, use_cache=True)

    return step


def main(task: Task, inputs: Inputs, output: Path, steps: int) -> None:
    folder = inputs.model("policy")
    model = load_model(getattr(transformers, task.auto_class), folder, tuned=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [json.loads(line) for line in inputs.prompts.read_text("utf-8").splitlines()]
    step = (searching if task.algorithm == "beams" else training)(task, model)
    output.mkdir()
    for index in range(steps):
        batch = make_batch(task, tokenizer, rows[index * task.rows % len(rows) :][: task.rows])
        start = time.monotonic()
        step(batch)
        row = {"step": index + 1, "time/step": time.monotonic() - start}
        with (output / "metrics.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


if __name__ == "__main__":
    name, inputs_folder, output_folder, n_steps, blas = sys.argv[1:]
    if blas == "openblas":
        require_openblas()
    main(TASKS[name], Inputs(Path(inputs_folder)), Path(output_folder), int(n_steps))
