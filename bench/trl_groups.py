"""The process that runs TRL's RLOO or GRPO trainer. trl_side.py gives its arguments."""

import json
from pathlib import Path

import datasets
import transformers
import trl

from bench.trl_process import StepTimer, load_model, main, trainer_settings
from bench.trl_side import Tuning
from bench.workloads import Inputs, Workload


def length(completions: list[str], **_: object) -> list[float]:
    return [float(len(text)) for text in completions]


def train(
    workload: Workload, inputs: Inputs, output: Path, steps: int, tuning: Tuning | None
) -> None:
    tuned, name = tuning is not None, workload.algorithm.upper()
    language_model = transformers.AutoModelForCausalLM
    reward = length
    if "reward" in workload.models:
        classifier = transformers.AutoModelForSequenceClassification
        reward = load_model(classifier, inputs.model("reward"), tuned).eval()
    with inputs.prompts.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    config = getattr(trl, f"{name}Config")(
        output_dir=str(output),
        max_steps=steps,
        num_generations=workload.samples_per_prompt,
        max_completion_length=workload.new_tokens,
        generation_kwargs={"min_new_tokens": workload.new_tokens, "use_cache": True},
        beta=workload.kl_coef,
        disable_dropout=tuned,
        use_cpu=True,
        **trainer_settings(workload, tuning),
    )
    trainer = getattr(trl, f"{name}Trainer")(
        load_model(language_model, inputs.model("policy"), tuned),
        reward,
        args=config,
        processing_class=transformers.AutoTokenizer.from_pretrained(inputs.model("policy")),
        train_dataset=datasets.Dataset.from_list(rows),
        callbacks=[StepTimer(output)],
    )
    if tuned:  # The trainer's own copy would lack the tuning.
        trainer.ref_model = None
        trainer.ref_model = load_model(language_model, inputs.model("reference"), tuned).eval()
    trainer.train()


if __name__ == "__main__":
    main(train)
