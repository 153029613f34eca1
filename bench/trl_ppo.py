"""The process that runs TRL's PPO trainer. trl_side.py gives its arguments and environment."""

import gc
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import transformers
from trl.experimental.ppo import PPOConfig, PPOTrainer

from bench.trl_process import StepTimer, load_model, main, trainer_settings
from bench.trl_side import Tuning
from bench.workloads import Inputs, Workload


def make_config(
    workload: Workload, output: Path, steps: int, tuning: Tuning | None, device: str
) -> Any:
    settings = trainer_settings(workload, tuning)
    if tuning:
        settings["local_rollout_forward_batch_size"] = tuning.rollout_batch
    return PPOConfig(
        output_dir=str(output),
        total_episodes=steps * workload.batch_size,
        num_ppo_epochs=1,
        num_mini_batches=1,
        response_length=workload.new_tokens,
        stop_token=None,  # Replies run to full length.
        temperature=1.0,
        kl_coef=workload.kl_coef,
        use_cpu=device == "cpu",
        num_sample_generations=0,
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
    tuned = tuning is not None

    def model(role: str) -> Any:
        classifier = transformers.AutoModelForSequenceClassification
        kind = classifier if role in ("critic", "reward") else transformers.AutoModelForCausalLM
        return load_model(kind, inputs.model(role), tuned)

    tokenizer = transformers.AutoTokenizer.from_pretrained(inputs.model("policy"))
    config = make_config(workload, output, steps, tuning, "cpu")
    run_trainer(config, tokenizer, inputs, model, tuned=tuned)


if __name__ == "__main__":
    main(train)
