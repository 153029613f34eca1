"""What is timed. Weights are random, and a batch's rows have one length, so no side pads."""

from dataclasses import dataclass, field

from bench.workloads import DISTILGPT2

DISTILBERT, T5_SMALL = "distilbert/distilbert-base-uncased", "google-t5/t5-small"
BEAMS, LEARNING_RATE = 4, 1e-5
EXPERTS = {
    "model_type": "qwen3_moe",
    "vocab_size": 50257,
    "hidden_size": 768,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 384,
    "tie_word_embeddings": True,
    "eos_token_id": 50256,
}


@dataclass(frozen=True)
class Task:
    algorithm: str  # Or "beams", which trains nothing.
    shape: str  # The Hub model that lends its tokenizer, and its configuration if there is none.
    auto_class: str
    rows: int
    tokens: int  # Of a text or a prompt, with special tokens.
    reply_tokens: int = 0
    config: dict[str, object] = field(default_factory=dict)


TASKS = {
    "pretrain": Task("pretrain", DISTILGPT2, "AutoModelForCausalLM", 4, 256),
    "experts": Task("pretrain", DISTILGPT2, "AutoModelForCausalLM", 4, 256, config=EXPERTS),
    "mlm": Task("mlm", DISTILBERT, "AutoModelForMaskedLM", 8, 128),
    "classify": Task("classify", DISTILBERT, "AutoModelForSequenceClassification", 32, 32),
    "t5": Task("sft", T5_SMALL, "AutoModelForSeq2SeqLM", 8, 128, 32),
    "beams": Task("beams", DISTILGPT2, "AutoModelForCausalLM", 4, 16, 32),
    "t5-beams": Task("beams", T5_SMALL, "AutoModelForSeq2SeqLM", 4, 128, 32),
}
