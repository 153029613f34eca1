"""Writes a task's model and rows: python -m bench.families.inputs TASK FOLDER."""

import json
import sys
from pathlib import Path

import transformers

from bench.families.tasks import TASKS, Task
from bench.make_inputs import BATCHES, text_maker
from bench.workloads import Inputs


def write_model(task: Task, folder: str) -> None:
    auto = transformers.AutoConfig
    config = auto.for_model(**task.config) if task.config else auto.from_pretrained(task.shape)
    transformers.set_seed(0)
    model = getattr(transformers, task.auto_class).from_config(config, dtype="float32")
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(task.shape).save_pretrained(folder)


def write_rows(task: Task, inputs: Inputs) -> None:
    text = text_maker(task.shape)
    special = len(transformers.AutoTokenizer.from_pretrained(task.shape).encode(""))

    def row(index: int) -> dict[str, object]:
        first = text(task.tokens - special)
        if task.algorithm == "beams":
            return {"prompt": first}
        if task.algorithm == "sft":
            return {"prompt": first, "completion": text(task.reply_tokens - special)}
        return {"text": first} | ({"label": index % 2} if task.algorithm == "classify" else {})

    count = task.rows * (1 if task.algorithm == "beams" else BATCHES)
    inputs.prompts.write_text("".join(json.dumps(row(i)) + "\n" for i in range(count)), "utf-8")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    chosen, place = TASKS[sys.argv[1]], Inputs(Path(sys.argv[2]))
    write_model(chosen, place.model("policy"))
    write_rows(chosen, place)
