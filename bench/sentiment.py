"""Judges a model trained by the sentiment recipe on prompts that it has not seen.

The prompts are the first 2 to 8 words of each line's first tab-separated field. Troupe only draws
the replies; transformers judges them and computes the KL, so the figures are independent of it.
"""

import argparse
import json
import random
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "troupe"
START = "distilbert/distilgpt2"
JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
READER = "openai-community/gpt2"  # Took no part in training; its perplexity stands for fluency.
REPLY_TOKENS = 16

Sample = dict[str, Any]


def openings(path: Path, seed: int) -> list[str]:
    lengths = random.Random(seed)
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    sentences = [line.split("\t")[0].split() for line in lines if line.strip()]
    return [" ".join(words[: lengths.randint(2, 8)]) for words in sentences]


def draw(model: str, prompts: list[str], seed: int) -> list[Sample]:
    rows = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
    settings = [f"max_new_tokens={REPLY_TOKENS}", f"seed={seed}"]
    command = [str(PROGRAM), "generate", model, "--input", "-", *settings]
    output = subprocess.check_output(command, input=rows.encode())
    return [json.loads(line) for line in output.splitlines()]


def reply_logprobs(name: str, samples: list[Sample]) -> list[float]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    totals = []
    for first in range(0, len(samples), 32):
        batch = samples[first : first + 32]
        rows = [torch.tensor(s["prompt_ids"] + s["response_ids"]) for s in batch]
        # The model is causal, so no real token sees the padding.
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        logprobs = model(ids).logits[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None])
        for sample, row, values in zip(batch, rows, logprobs, strict=True):
            totals.append(float(values[len(sample["prompt_ids"]) - 1 : len(row) - 1].sum()))
    return totals


def positive_share(samples: list[Sample]) -> float:
    judge = transformers.pipeline("text-classification", JUDGE, device="cpu")
    verdicts = judge([s["prompt"] + s["response"] for s in samples], batch_size=32)
    return [verdict["label"] for verdict in verdicts].count("POSITIVE") / len(samples)


def distinct_bigram_share(samples: list[Sample]) -> float:
    replies = [s["response_ids"] for s in samples]
    bigrams = [tuple(ids[i : i + 2]) for ids in replies for i in range(len(ids) - 1)]
    return len(set(bigrams)) / len(bigrams)


def table_row(name: str, samples: list[Sample]) -> str:
    own = [sum(s["logprobs"]) for s in samples]
    kl = statistics.mean(own) - statistics.mean(reply_logprobs(START, samples))
    tokens = sum(len(s["response_ids"]) for s in samples)
    perplexity = float(torch.tensor(-sum(reply_logprobs(READER, samples)) / tokens).exp())
    return (
        f"| {name} | {positive_share(samples):.1%} | {round(kl, 2) + 0:.2f} | {perplexity:.0f} "
        f"| {distinct_bigram_share(samples):.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser("bench/run.sh sentiment", description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text or TSV file, such as SST-2's dev set")
    parser.add_argument("models", nargs="+", help="run folders, model folders or Hub names")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    prompts = openings(args.sentences, args.seed)
    print(f"{len(prompts)} prompts, {REPLY_TOKENS} tokens at temperature 1.\n")
    print("| Model | Positive | KL, nats a reply | GPT-2's perplexity | Distinct bigrams |")
    print("|---|---|---|---|---|")
    examples = []
    for model in args.models:
        samples = draw(model, prompts, args.seed)
        print(table_row(model, samples), flush=True)
        examples += [f"{model}: {s['prompt']!r} {s['response']!r}" for s in samples[:8]]
    print("", *examples, sep="\n")


if __name__ == "__main__":
    main()
