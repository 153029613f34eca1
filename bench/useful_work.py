"""The arithmetic that a step needs: products and attention on real tokens, a shared prompt once,
the head only where its output is read, and backward as twice forward."""

import json
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import Inputs, Workload


@dataclass(frozen=True)
class Shape:
    blocks: int
    width: int
    vocabulary: int
    qkv_weights: int  # Of one block, as is the next.
    other_weights: int

    @staticmethod
    def read(folder: str) -> "Shape":
        c = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
        if c["model_type"] == "gpt2":
            width = c["n_embd"]
            return Shape(c["n_layer"], width, c["vocab_size"], 3 * width**2, 9 * width**2)
        width = c["hidden_size"]
        keys = width // c["num_attention_heads"] * c["num_key_value_heads"]
        rest = width * (width + 3 * c["intermediate_size"])
        return Shape(
            c["num_hidden_layers"], width, c["vocab_size"], width * (width + 2 * keys), rest
        )

    def forward(self, prompt: int, reply: int, samples: int, *, head: bool = True) -> float:
        """To score each token of some replies to one prompt. No reply's last token is an input, and
        after the last block's attention only the rows that are read go on."""
        rows, outputs = prompt + samples * (reply - 1), samples * reply
        pairs = prompt * (prompt + 1) / 2 + samples * (reply - 1) * (prompt + reply / 2)
        weights = rows * self.blocks * (self.qkv_weights + self.other_weights)
        weights += (outputs - rows) * self.other_weights
        weights += head * outputs * self.width * self.vocabulary
        return 2 * weights + 4 * pairs * self.width * self.blocks


def update_flops(workload: Workload, inputs: Inputs) -> float:
    shape = Shape.read(inputs.model("policy"))
    if workload.pair_lengths:
        return 3 * sum(shape.forward(n // 2, n // 2, 2) for n in workload.pair_lengths)
    sizes = (workload.prompt_tokens, workload.new_tokens, workload.samples_per_prompt)
    critic = shape.forward(*sizes, head=False) if "critic" in workload.models else 0
    return 3 * workload.batch_size * (shape.forward(*sizes) + critic)
