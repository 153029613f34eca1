"""The process that runs TRL's DPO trainer. trl_side.py gives its arguments and environment."""

import json
from pathlib import Path

import datasets
import transformers
from trl import DPOConfig, DPOTrainer

from bench.trl_process import StepTimer, load_model, main, trainer_settings
from bench.trl_side import Tuning
from bench.workloads import Inputs, Workload


def train(
    workload: Workload, inputs: Inputs, output: Path, steps: int, tuning: Tuning | None
) -> None:
    policy, reference = (
        load_model(transformers.AutoModelForCausalLM, inputs.model(role), tuning is not None)
        for role in ("policy", "reference")
    )
    with inputs.prompts.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    config = DPOConfig(
        output_dir=str(output),
        max_steps=steps,
        train_sampling_strategy="sequential",  # Every batch then has the same lengths.
        use_cpu=True,
        **trainer_settings(workload, tuning),
    )
    DPOTrainer(
        policy,
        reference,
        args=config,
        processing_class=transformers.AutoTokenizer.from_pretrained(inputs.model("policy")),
        train_dataset=datasets.Dataset.from_list(rows),
        callbacks=[StepTimer(output)],
    ).train()


if __name__ == "__main__":
    main(train)
