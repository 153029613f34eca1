"""python -m bench.gpu.torch_scores DEVICE FOLDER...

Gives each folder's model random weights. Where there is a rows.jsonl, writes transformers' results
for it in each precision to scores.json.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def randomize(model: Any) -> None:
    """Default weights are so small that a wrong attention or norm would barely show."""
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(1 if name.endswith("weight") else 0, 0.2)
        else:
            weight.normal_(0, 1.25 * model.config.hidden_size**-0.5)


def scores(model: Any, ids: Any) -> Any:
    logits = model(ids[None]).logits[0].double()
    if logits.ndim == 1:
        return logits
    return logits[:-1].log_softmax(-1).gather(-1, ids[1:, None])[:, 0]


def prepare(folder: Path, device: str) -> None:
    config = transformers.AutoConfig.from_pretrained(folder)
    classifier = transformers.AutoModelForSequenceClassification
    kind = classifier if config.architectures else transformers.AutoModelForCausalLM
    model = kind.from_config(config, dtype="float32")
    randomize(model)
    model.save_pretrained(folder)
    if not (folder / "rows.jsonl").exists():
        return
    lines = (folder / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [torch.tensor(json.loads(line)["ids"], device=device) for line in lines]
    results = {}
    for name, dtype in DTYPES.items():
        # Loaded anew, because a cast would also round the rotary frequencies.
        model = kind.from_pretrained(folder, dtype=dtype).to(device)
        results[name] = torch.cat([scores(model, ids) for ids in rows]).tolist()
    (folder / "scores.json").write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # Other checks run meanwhile.
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for every length.
    for path in sorted(sys.argv[2:]):
        torch.manual_seed(0)
        prepare(Path(path), sys.argv[1])
