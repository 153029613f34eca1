"""Tiny models, built and saved by transformers."""

import contextlib
import json
import zlib

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from support.tiny_tokenizers import EOS, PAD, VOCAB, byte_level, save_tokenizer, word_piece

POSITIONS = 512

_IDS = {"vocab_size": VOCAB, "bos_token_id": None, "eos_token_id": EOS, "pad_token_id": None}
# Widths are not multiples of 16, so the padded edge of every weight panel is in play. GPT-2 keeps
# its default dropout of 0.1, which the program must ignore.
_GPT2 = {
    **_IDS,
    "model_type": "gpt2",
    "n_embd": 40,
    "n_head": 5,
    "n_layer": 2,
    "n_positions": POSITIONS,
}
_ROTARY = {
    **_IDS,
    "hidden_size": 40,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": POSITIONS,
    "rms_norm_eps": 1e-3,  # Large enough that a built-in value would show.
}
_LLAMA = {**_ROTARY, "model_type": "llama"}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,  # Puts frequencies in each of the three bands.
}

DECODERS = {
    "gpt2": _GPT2,
    "gpt2-inner": {**_GPT2, "n_inner": 56, "n_head": 2, "layer_norm_epsilon": 1e-3},
    "gpt2-unusual": {
        **_GPT2,
        "activation_function": "gelu",
        "scale_attn_weights": False,
        "tie_word_embeddings": False,
    },
    "llama": _LLAMA,
    "llama-tied": {**_LLAMA, "tie_word_embeddings": True, "num_key_value_heads": 4},
    "llama-biases": {**_LLAMA, "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1},
    "llama-wide-heads": {**_LLAMA, "head_dim": 64},
    "llama3-rope": {**_LLAMA, "head_dim": 32, "rope_parameters": _LLAMA3_ROPE},
    "llama-linear-rope": {
        **_LLAMA,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 20000.0, "factor": 4.0},
    },
    "mistral": {**_ROTARY, "model_type": "mistral", "head_dim": 12, "sliding_window": 400},
    "qwen2": {
        **_ROTARY,
        "model_type": "qwen2",
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    },
    "qwen3": {**_ROTARY, "model_type": "qwen3", "head_dim": 24},
}
FAMILIES = ["gpt2", "llama", "qwen2", "qwen3"]

_ENCODER = {"vocab_size": word_piece().get_vocab_size(), "max_position_embeddings": POSITIONS}
_BERT = {
    **_ENCODER,
    "model_type": "bert",
    "hidden_size": 40,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
ENCODERS = {
    "bert": _BERT,
    "roberta": {
        **_BERT,
        "model_type": "roberta",
        "max_position_embeddings": POSITIONS + 2,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-3,
    },
    "distilbert": {
        **_ENCODER,
        "model_type": "distilbert",
        "dim": 40,
        "hidden_dim": 52,
        "n_layers": 2,
        "n_heads": 4,
    },
}


def _config(name, changes):
    settings = {**(DECODERS | ENCODERS)[name], **changes}
    return AutoConfig.for_model(**json.loads(json.dumps(settings)))  # It edits nested settings.


@torch.no_grad()
def _randomize(model, seed):
    """Default weights are so small that a wrong attention or norm would barely show."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        is_norm_gain = weight.ndim == 1 and name.endswith("weight")
        weight.copy_(1 + 0.2 * noise if is_norm_gain else 0.2 * noise)


class Zoo:
    """Builds each model once and returns its folder. Copy a folder before changing it."""

    def __init__(self, root):
        self.root = root
        self._folders = {}

    def language_model(self, name, seed=0, **changes):
        return self._random(AutoModelForCausalLM, name, seed, byte_level(), changes)

    def classifier(self, name, labels=1, seed=1, tokenizer=None, **changes):
        if name in DECODERS:
            tokenizer = tokenizer or byte_level()
            changes = {"pad_token_id": PAD, "vocab_size": tokenizer.get_vocab_size(), **changes}
        changes = {"num_labels": labels, **changes}
        kind = AutoModelForSequenceClassification
        return self._random(kind, name, seed, tokenizer or word_piece(), changes)

    def over(self, tokenizer, name="gpt2"):
        """A random language model with this tokenizer's vocabulary."""
        changes = {"vocab_size": tokenizer.get_vocab_size()}
        return self._random(AutoModelForCausalLM, name, 0, tokenizer, changes)

    @torch.no_grad()
    def with_fixed_logits(self, tokenizer, logits):
        """A GPT-2 that gives these logits at every position."""
        model = AutoModelForCausalLM.from_config(_config("gpt2", {"vocab_size": len(logits)}))
        _randomize(model, 0)
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.zero_()[0] = 1
        model.transformer.wte.weight[:, 0] = torch.tensor(logits)
        return self._save(model, tokenizer)

    @torch.no_grad()
    def reciting(self, tokenizer, script, certainty=30.0, **changes):
        """A Llama that follows each token of `script` with the next, and any other with the first.

        The tokens must differ. `certainty` is the logit of that choice; all others are 0.
        """
        config = _config("llama", {"vocab_size": tokenizer.get_vocab_size(), **changes})
        model = AutoModelForCausalLM.from_config(config)
        for name, weight in model.named_parameters():
            weight.fill_(1 if "norm" in name else 0)
        states = torch.eye(config.hidden_size) * config.hidden_size**0.5
        model.model.embed_tokens.weight[:] = states[0]
        for place, token in enumerate(script):
            model.lm_head.weight[token] = states[place] * certainty / config.hidden_size
            model.model.embed_tokens.weight[token] = states[(place + 1) % len(script)]
        return self._save(model, tokenizer)

    def _random(self, kind, name, seed, tokenizer, changes):
        key = repr((kind, name, seed, zlib.crc32(tokenizer.to_str().encode()), changes))
        if key not in self._folders:
            model = kind.from_config(_config(name, changes))
            _randomize(model, seed)
            self._folders[key] = self._save(model, tokenizer)
        return self._folders[key]

    def _save(self, model, tokenizer):
        folder = self.root / f"model{len(list(self.root.iterdir()))}"
        model.save_pretrained(folder)
        save_tokenizer(tokenizer, folder)
        return folder


@contextlib.contextmanager
def editing_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextlib.contextmanager
def editing_tensors(folder):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file(tensors, path, metadata={"format": "pt"})
