"""Writes a workload's models and prompts: python -m bench.make_inputs WORKLOAD FOLDER.

A process of its own, because a driver that had loaded PyTorch would share those pages with the
peer and so lower the peer's proportional set size.
"""

import json
import random
import re
import sys
from collections.abc import Callable
from pathlib import Path

import transformers

from bench.gguf_model import write_gguf
from bench.workloads import WORKLOADS, Inputs, Workload

BATCHES = 16


def write_models(workload: Workload, inputs: Inputs) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.shape)
    tokenizer.pad_token = tokenizer.eos_token
    config = transformers.AutoConfig.from_pretrained(
        workload.shape, num_labels=1, pad_token_id=tokenizer.pad_token_id
    )
    transformers.set_seed(0)
    for role in workload.models:
        classifier = transformers.AutoModelForSequenceClassification
        kind = transformers.AutoModelForCausalLM if role == "policy" else classifier
        model = kind.from_config(config, dtype="float32")
        model.save_pretrained(inputs.model(role))
        tokenizer.save_pretrained(inputs.model(role))
        if workload.algorithm == "sampling":
            write_gguf(model, inputs.gguf)


def text_maker(model: str) -> Callable[[int], str]:
    """Makes texts of a given length, before special tokens, from words that are one token each."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    decoded = (tokenizer.decode([token]) for token in range(len(tokenizer)))
    spaced = sorted({" " + piece.strip() for piece in decoded})
    words = [
        word
        for word in spaced
        if re.fullmatch(" [a-z]+", word) and len(tokenizer.tokenize(word)) == 1
    ]
    rng = random.Random(0)

    def text(tokens: int) -> str:
        result = "".join(rng.choices(words, k=tokens))
        assert len(tokenizer.tokenize(result)) == tokens, result
        return result

    return text


def write_prompts(workload: Workload, inputs: Inputs) -> None:
    text, rng = text_maker(inputs.model("policy")), random.Random(0)

    def pair(length: int) -> dict[str, str]:
        """Both trainers end each reply with EOS."""
        half = length // 2
        return {"prompt": text(half), "chosen": text(half - 1), "rejected": text(half - 1)}

    with inputs.prompts.open("w", encoding="utf-8") as file:
        for _ in range(1 if workload.algorithm == "sampling" else BATCHES):
            if lengths := workload.pair_lengths:
                rows = [pair(length) for length in rng.sample(lengths, len(lengths))]
            else:
                rows = [
                    {"prompt": text(workload.prompt_tokens)} for _ in range(workload.batch_size)
                ]
            file.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for write in (write_models, write_prompts):
        write(WORKLOADS[sys.argv[1]], Inputs(Path(sys.argv[2])))
