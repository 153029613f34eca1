"""What is timed. Every side reads the same description and the same files."""

from dataclasses import dataclass
from pathlib import Path

DISTILGPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"


@dataclass(frozen=True)
class Workload:
    name: str
    algorithm: str  # Or "sampling", which trains nothing.
    shape: str  # The Hub model that lends its configuration and tokenizer; weights are random.
    batch_size: int
    target: float  # Times as fast as the peer at its best.
    prompt_tokens: int = 0
    new_tokens: int = 0
    samples_per_prompt: int = 1
    models: tuple[str, ...] = ("policy",)  # Without a reward model, the reward is a rule.
    learning_rate: float = 3e-6
    kl_coef: float = 0.05
    pair_lengths: tuple[int, ...] = ()  # For DPO: of each pair in a batch, half of it prompt.

    @property
    def samples(self) -> int:
        return self.batch_size * self.samples_per_prompt

    def describe(self) -> str:
        name = self.algorithm if self.algorithm == "sampling" else self.algorithm.upper()
        start = f"{name}, {self.shape.split('/')[1]}'s shape, {self.batch_size}"
        if lengths := self.pair_lengths:
            return f"{start} pairs of {min(lengths)} to {max(lengths)} tokens"
        group = f" x {self.samples_per_prompt}" if self.samples_per_prompt > 1 else ""
        return f"{start}{group} x ({self.prompt_tokens} + {self.new_tokens}) tokens"


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("P", "ppo", DISTILGPT2, 16, 1.8, 16, 32, models=("policy", "critic", "reward")),
        Workload("D", "dpo", SMOLLM2, 8, 2, pair_lengths=(60, 88, 114, 142, 168, 196, 222, 250)),
        Workload("R", "rloo", DISTILGPT2, 4, 2.2, 16, 32, 4, models=("policy", "reward")),
        Workload("L", "grpo", DISTILGPT2, 2, 4, 256, 32, 8),
        Workload("S1", "sampling", SMOLLM2, 1, 1, 16, 128),
        Workload("S16", "sampling", SMOLLM2, 16, 1.3, 16, 128),
    )
}


@dataclass(frozen=True)
class Inputs:
    """Where a workload's models and prompts lie."""

    folder: Path

    def model(self, role: str) -> str:
        """The reference is the policy's starting point, as in a real run."""
        return str(self.folder / ("policy" if role == "reference" else role))

    @property
    def prompts(self) -> Path:
        return self.folder / "prompts.jsonl"

    @property
    def gguf(self) -> Path:
        return self.folder / "policy.gguf"
