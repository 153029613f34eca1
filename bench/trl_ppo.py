"""The process that runs TRL's PPO trainer. trl_side.py gives its arguments and environment."""

import ctypes
import gc
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import transformers
from trl.experimental.ppo import PPOConfig, PPOTrainer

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


def make_config(
    workload: Workload, output: Path, steps: int, tuning: Tuning | None, device: str
) -> Any:
    settings: dict[str, object] = {"per_device_train_batch_size": workload.batch_size}
    if tuning:
        settings = {
            "per_device_train_batch_size": tuning.micro_batch,
            "gradient_accumulation_steps": workload.batch_size // tuning.micro_batch,
            "local_rollout_forward_batch_size": tuning.rollout_batch,
            "gradient_checkpointing": False,
            "optim": "adamw_torch_fused",
            "disable_tqdm": True,
        }
    return PPOConfig(
        output_dir=str(output),
        total_episodes=steps * workload.batch_size,
        num_ppo_epochs=1,
        num_mini_batches=1,
        response_length=workload.new_tokens,
        stop_token=None,  # Replies run to full length.
        temperature=1.0,
        learning_rate=workload.learning_rate,
        kl_coef=workload.kl_coef,
        use_cpu=device == "cpu",
        bf16=False,
        num_sample_generations=0,
        save_strategy="no",
        report_to="none",
        **settings,
    )


def run_trainer(
    config: Any, tokenizer: Any, inputs: Inputs, model: Callable[[str], Any], *, tuned: bool
) -> None:
    """`model` makes the model of a role."""
    with inputs.prompts.open(encoding="utf-8") as file:
        ids = [tokenizer.encode(json.loads(line)["prompt"]) for line in file]
    trainer = PPOTrainer(
        args=config,
        processing_class=tokenizer,
        model=model("policy"),
        ref_model=model("reference"),
        value_model=model("critic"),
        reward_model=model("reward"),
        train_dataset=datasets.Dataset.from_dict({"input_ids": ids}),
        callbacks=[StepTimer(Path(config.output_dir))],
    )
    if tuned:
        gc.freeze()  # The trainer collects twice a step; this spares it every imported object.
    trainer.train()


def train(
    workload: Workload, inputs: Inputs, output: Path, steps: int, tuning: Tuning | None
) -> None:
    if tuning and tuning.blas == "openblas":
        require_openblas()
    tuned = tuning is not None

    def model(role: str) -> Any:
        classifier = transformers.AutoModelForSequenceClassification
        kind = classifier if role in ("critic", "reward") else transformers.AutoModelForCausalLM
        return load_model(kind, inputs.model(role), tuned)

    tokenizer = transformers.AutoTokenizer.from_pretrained(inputs.model("policy"))
    config = make_config(workload, output, steps, tuning, "cpu")
    run_trainer(config, tokenizer, inputs, model, tuned=tuned)


if __name__ == "__main__":
    name, folder, run_folder, n_steps, tuning_json = sys.argv[1:]
    fields = json.loads(tuning_json)
    chosen = Tuning(**fields) if fields else None
    train(WORKLOADS[name], Inputs(Path(folder)), Path(run_folder), int(n_steps), chosen)
