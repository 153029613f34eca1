"""Workload G's sizes, and model folders that hold a config and a tokenizer but no weights."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Row

EOS, UNKNOWN, FIRST_WORD = 0, 1, 2


@dataclass(frozen=True)
class Shape:
    family: str
    hidden: int
    layers: int
    heads: int
    key_heads: int
    mlp: int
    vocabulary: int

    def config(self, labels: int = 0) -> Row:
        """config.json for a language model or, with labels, for a classifier."""
        config: Row = {"model_type": self.family, "vocab_size": self.vocabulary}
        config |= {"bos_token_id": None, "eos_token_id": EOS, "pad_token_id": None}
        if labels:
            name = "GPT2" if self.family == "gpt2" else self.family.capitalize()
            config |= {"architectures": [f"{name}ForSequenceClassification"]}
            config |= {"id2label": {str(i): f"LABEL_{i}" for i in range(labels)}}
            config |= {"pad_token_id": UNKNOWN}
        if self.family == "gpt2":
            sizes = {"n_embd": self.hidden, "n_layer": self.layers, "n_head": self.heads}
            return config | sizes | {"n_inner": self.mlp, "n_positions": 2048}
        config |= {"hidden_size": self.hidden, "num_hidden_layers": self.layers}
        config |= {"num_attention_heads": self.heads, "intermediate_size": self.mlp}
        config |= {"max_position_embeddings": 2048}
        if self.family == "bert":
            return config
        config |= {"num_key_value_heads": self.key_heads, "head_dim": self.hidden // self.heads}
        return config | {"rope_theta": 1e6, "tie_word_embeddings": self.family != "llama"}

    def key_width(self) -> int:
        return self.hidden // self.heads * self.key_heads

    def parameters(self) -> int:
        """Of a Qwen2 with a tied head."""
        attention = (self.hidden + 1) * (self.hidden + 2 * self.key_width()) + self.hidden**2
        layer = attention + 3 * self.hidden * self.mlp + 2 * self.hidden
        return self.layers * layer + (self.vocabulary + 1) * self.hidden


@dataclass(frozen=True)
class WorkloadG:
    name: str
    shape: Shape
    peer_micro_tokens: int  # The most whose activations fit beside PyTorch's state in 80 GB.
    training_rows: int = 64
    training_length: int = 1024
    sequences: int = 256
    prompt_tokens: int = 256
    new_tokens: int = 256

    def decoding_bytes(self) -> int:
        """The least that decoding reads in bf16. The first new token comes with the prompt."""
        contexts = range(self.prompt_tokens + 1, self.prompt_tokens + self.new_tokens)
        cached = self.sequences * sum(contexts) * 2 * self.shape.layers * self.shape.key_width()
        return 2 * (len(contexts) * self.shape.parameters() + cached)


WORKLOADS = {
    "0.5B": WorkloadG("0.5B", Shape("qwen2", 896, 24, 14, 2, 4864, 151936), 16384),
    "1.5B": WorkloadG("1.5B", Shape("qwen2", 1536, 28, 12, 2, 8960, 151936), 8192),
    "tiny": WorkloadG("tiny", Shape("qwen2", 128, 1, 2, 1, 64, 200), 32, 4, 16, 4, 4, 12),
}


def word(token: int) -> str:
    return f"w{token}"


def random_ids(rng: random.Random, shape: Shape, length: int) -> list[int]:
    return rng.choices(range(FIRST_WORD, shape.vocabulary), k=length)


def prompts(shape: Shape, lengths: list[int]) -> list[Row]:
    """Their first words differ while the vocabulary lasts, so that no work is shared."""
    rng, rows = random.Random(0), []
    for index, length in enumerate(lengths):
        first = FIRST_WORD + index % (shape.vocabulary - FIRST_WORD)
        rows.append({"prompt": " ".join(map(word, [first, *random_ids(rng, shape, length - 1)]))})
    return rows


def write_model(folder: Path, shape: Shape, labels: int = 0) -> Path:
    specials = {"<eos>": EOS, "<unk>": UNKNOWN}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    words = {word(token): token for token in range(FIRST_WORD, shape.vocabulary)}
    files = {
        "config.json": shape.config(labels),
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": token, "content": text, "special": True, **flags}
                for text, token in specials.items()
            ],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": specials | words},
        },
        "tokenizer_config.json": {"eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<unk>"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return folder
