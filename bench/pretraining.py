"""Pre-trains a small GPT-2 on a text file, and repeats the run in PyTorch on the same batches.

Both start from weights that transformers drew. Prints the largest difference between the losses.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "troupe"
STEPS, BATCH, LENGTH, RATE = 50, 8, 128, 1e-3


def json_lines(path: Path) -> list[dict[str, object]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def train_with_troupe(text: Path, model: Path, output: Path, shuffle: bool) -> None:
    config = {
        "algorithm": "pretrain",
        "output": str(output),
        "steps": STEPS,
        "batch_size": BATCH,
        "threads": 1,
        "data": {"train": str(text), "max_length": LENGTH, "shuffle": shuffle},
        "policy": {"model": str(model), "lr": RATE, "schedule": {"name": "constant", "warmup": 0}},
        "logging": {"samples": "all"},
    }
    path = output.with_suffix(".json")
    path.write_text(json.dumps(config))
    subprocess.run([PROGRAM, "run", path], check=True)


def train_with_pytorch(model: torch.nn.Module, windows: torch.Tensor) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0)
    losses = []
    for batch in windows[: STEPS * BATCH].split(BATCH):
        logits = model(batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("tokenizer", help="a folder or a Hub name")
    parser.add_argument("--shuffle", action="store_true", help="reads the batches from the run")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tokenizer = transformers.GPT2Tokenizer.from_pretrained(args.tokenizer)
    eos = tokenizer.eos_token_id
    shape = {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": LENGTH}
    ids = {"vocab_size": len(tokenizer), "bos_token_id": eos, "eos_token_id": eos}
    config = transformers.AutoConfig.for_model("gpt2", **shape, **ids)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with tempfile.TemporaryDirectory() as scratch:
        start, run = Path(scratch, "start"), Path(scratch, "run")
        model.save_pretrained(start)
        tokenizer.save_pretrained(start)
        train_with_troupe(args.text, start, run, args.shuffle)
        ours = torch.tensor([row["train/loss"] for row in json_lines(run / "metrics.jsonl")])
        samples = json_lines(run / "samples.jsonl")
    if args.shuffle:
        parts = [torch.tensor([s[key] for s in samples]) for key in ("prompt_ids", "response_ids")]
        windows = torch.cat(parts, 1)
    else:
        tokens = [*tokenizer(args.text.read_text(), verbose=False)["input_ids"], eos]
        windows = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH)
    theirs = torch.tensor(train_with_pytorch(model, windows))
    gap = (ours - theirs).abs().max()
    print(f"loss {ours[0]:.4f} to {ours[-1]:.4f}; largest difference from PyTorch {gap:.1e}")


if __name__ == "__main__":
    main()
