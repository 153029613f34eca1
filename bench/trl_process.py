"""What the processes that run TRL's trainers share. trl_side.py starts them."""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

from bench.trl_side import Tuning, find_openblas
from bench.workloads import WORKLOADS, Inputs, Workload


class StepTimer(transformers.TrainerCallback):  # type: ignore[misc]
    """Writes each step's wall time in the form of Troupe's metrics.jsonl."""

    def __init__(self, output: Path) -> None:
        self.path = output / "metrics.jsonl"
        self.step_start = 0.0

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.step_start = time.monotonic()

    def on_step_end(self, _: object, state: Any, *__: object, **___: object) -> None:
        now = time.monotonic()
        row = {"step": state.global_step, "time/step": now - self.step_start}
        self.step_start = now
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


def require_openblas() -> None:
    """The dynamic linker only warns when it cannot preload a library."""
    in_use, wanted = (
        ctypes.cast(ctypes.CDLL(library).sgemm_, ctypes.c_void_p).value
        for library in (None, str(find_openblas()))
    )
    if in_use != wanted:
        sys.exit("sgemm_ does not come from OpenBLAS")


def load_model(kind: Any, folder: str, tuned: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    if not tuned:
        return kind.from_pretrained(folder, config=config, dtype="float32")
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # The same function in one kernel.
    model = kind.from_pretrained(folder, config=config, dtype="float32", attn_implementation="sdpa")
    model.config.use_cache = False  # For scoring and training; generation has its own setting.
    return model


def trainer_settings(workload: Workload, tuning: Tuning | None) -> dict[str, object]:
    settings = {
        "per_device_train_batch_size": workload.samples,
        "learning_rate": workload.learning_rate,
        "bf16": False,
        "save_strategy": "no",
        "report_to": "none",
    }
    if not tuning:
        return settings
    return settings | {
        "per_device_train_batch_size": tuning.micro_batch,
        "gradient_accumulation_steps": workload.samples // tuning.micro_batch,
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "disable_tqdm": True,
    }


def main(train: Callable[[Workload, Inputs, Path, int, Tuning | None], None]) -> None:
    name, folder, output, steps, tuning_json = sys.argv[1:]
    fields = json.loads(tuning_json)
    tuning = Tuning(**fields) if fields else None
    if tuning and tuning.blas == "openblas":
        require_openblas()
    train(WORKLOADS[name], Inputs(Path(folder)), Path(output), int(steps), tuning)
