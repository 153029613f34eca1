"""What is timed. Every side reads the same description and the same files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    name: str
    algorithm: str
    shape: str  # The Hub model that lends its configuration and tokenizer; weights are random.
    batch_size: int
    prompt_tokens: int = 0
    new_tokens: int = 0
    learning_rate: float = 3e-6
    kl_coef: float = 0.05
    pair_lengths: tuple[int, ...] = ()  # For DPO: of each pair in a batch, half of it prompt.

    def describe(self) -> str:
        if self.pair_lengths:
            return (
                f"DPO, models of {self.shape}'s shape in fp32, {self.batch_size} pairs of "
                f"{min(self.pair_lengths)} to {max(self.pair_lengths)} tokens, half of it prompt, "
                "with a live reference"
            )
        return (
            f"{self.algorithm.upper()}, models of {self.shape}'s shape in fp32, "
            f"{self.batch_size} prompts of {self.prompt_tokens} tokens, {self.new_tokens} new "
            "tokens, one pass, one minibatch"
        )


WORKLOADS = {
    "P": Workload(
        "P", "ppo", "distilbert/distilgpt2", batch_size=16, prompt_tokens=16, new_tokens=32
    ),
    "D": Workload(
        "D",
        "dpo",
        "HuggingFaceTB/SmolLM2-135M",
        batch_size=8,
        pair_lengths=(60, 88, 114, 142, 168, 196, 222, 250),
    ),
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
