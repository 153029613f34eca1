"""The process that times a peer: python -m bench.gpu.peers NAME JOB, with JOB as JSON."""

import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.gpu.shapes import FIRST_WORD, UNKNOWN, WORKLOADS, WorkloadG
from bench.measure import read_steps
from bench.workloads import Inputs, Workload

SLOW_STEPS = 3  # The most for a peer whose steps take many seconds.
ATTENTION = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")


@dataclass(frozen=True)
class Job:
    workload: WorkloadG
    inputs: Inputs
    found: Path
    device: str
    steps: int
    eager: bool

    def model(self, role: str) -> Any:
        scores = role in ("reward", "critic")
        folder = self.inputs.model("reward" if scores else "policy")
        config = transformers.AutoConfig.from_pretrained(folder)
        classifier = transformers.AutoModelForSequenceClassification
        kind = classifier if scores else transformers.AutoModelForCausalLM
        with torch.device(self.device):
            model = kind.from_config(config, dtype="bfloat16", attn_implementation="sdpa")
        model.config.use_cache = False  # Only now, or generation would lose its cache too.
        return model

    def ids(self, rows: int, length: int) -> Any:
        vocabulary = self.workload.shape.vocabulary
        return torch.randint(FIRST_WORD, vocabulary, (rows, length), device=self.device)

    def seconds(self, step: Callable[[], object], steps: int) -> float:
        """The median after the first."""
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            step()
            getattr(torch, self.device).synchronize()
            times.append(time.perf_counter() - start)
        print("seconds:", *(f"{seconds:.4f}" for seconds in times), flush=True)
        return statistics.median(times[1:])

    def report(self, setting: str, seconds: float, **figures: float) -> None:
        with self.found.open("a", encoding="utf-8") as file:
            print(json.dumps({"setting": setting, "seconds": seconds, **figures}), file=file)


def training(job: Job) -> None:
    """Faster than autocast, which would keep the residual stream in fp32."""
    w, model = job.workload, job.model("policy").train()
    weights = list(model.parameters())
    masters = [weight.detach().float() for weight in weights]
    gradients = [torch.zeros_like(master) for master in masters]
    for master, gradient in zip(masters, gradients, strict=True):
        master.grad = gradient
    optimizer = torch.optim.AdamW(masters, lr=1e-6, betas=(0.9, 0.95), weight_decay=0, fused=True)
    batches = job.ids(w.training_rows, w.training_length)
    batches = batches.split(w.peer_micro_tokens // w.training_length)

    def head_loss(states: Any, targets: Any) -> Any:
        logits = model.lm_head(states.flatten(0, 1)).float()
        return torch.nn.functional.cross_entropy(logits, targets.flatten()) / len(batches)

    def step() -> None:
        torch._foreach_zero_(gradients)
        for ids in batches:
            loss(model.model(ids).last_hidden_state, ids.roll(-1, 1)).backward()
            torch._foreach_add_(gradients, [weight.grad for weight in weights])
            model.zero_grad()
        torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_copy_(weights, masters)

    loss = head_loss if job.eager else torch.compile(head_loss, dynamic=False)
    if not job.eager:
        # Block by block, which compiles one block once instead of the whole stack.
        for block in [*model.model.layers, model.model.norm]:
            block.compile(dynamic=False)
    with sdpa_kernel([getattr(SDPBackend, name) for name in ATTENTION], set_priority=True):
        seconds = job.seconds(step, job.steps)
    job.report(
        f"{'eager' if job.eager else 'torch.compile'}, SDPA, fused AdamW, bf16 with fp32 master "
        f"weights, gradients and moments, micro-batches of {w.peer_micro_tokens:,} tokens",
        seconds,
    )


def copy_bandwidth(job: Job) -> float:
    """Bytes read and written a second, on buffers far larger than the GPU's cache."""
    source = torch.zeros(
        1 << (31 if job.device == "cuda" else 20), dtype=torch.uint8, device=job.device
    )
    target, copies = torch.empty_like(source), 10
    seconds = job.seconds(lambda: [target.copy_(source) for _ in range(copies)], 6)
    return float(2 * copies * source.nbytes / seconds)


def sampling(job: Job) -> None:
    w, bandwidth = job.workload, copy_bandwidth(job)
    model, ids = job.model("policy").eval(), job.ids(w.sequences, w.prompt_tokens)
    model.generation_config.eos_token_id = None
    options = {"do_sample": True, "top_k": 0, "max_new_tokens": w.new_tokens, "use_cache": True}
    options |= {"pad_token_id": UNKNOWN, "attention_mask": torch.ones_like(ids)}

    def generate(cache: str) -> None:
        torch.backends.cuda.enable_cudnn_sdp(cache == "static")  # It plans anew for every length.
        length = model.generate(ids, cache_implementation=cache, **options).shape[1]
        assert length == w.prompt_tokens + w.new_tokens

    steps = min(job.steps, SLOW_STEPS)
    job.report("eager, SDPA", job.seconds(lambda: generate("dynamic"), steps), bandwidth=bandwidth)
    if not job.eager:
        seconds = job.seconds(lambda: generate("static"), steps)
        job.report("static cache, torch.compile, SDPA", seconds, bandwidth=bandwidth)


def vllm_sampling(job: Job) -> None:
    import vllm

    w = job.workload
    engine = vllm.LLM(
        job.inputs.model("policy"),
        hf_overrides={"architectures": ["Qwen2ForCausalLM"]},
        load_format="dummy",
        dtype="bfloat16",
        skip_tokenizer_init=True,
        max_num_seqs=w.sequences,
        enable_prefix_caching=False,  # Each step repeats the prompts.
    )
    rows = torch.randint(w.shape.vocabulary, (w.sequences, w.prompt_tokens)).tolist()
    prompts = [{"prompt_token_ids": ids} for ids in rows]
    options = vllm.SamplingParams(max_tokens=w.new_tokens, ignore_eos=True, detokenize=False)
    seconds = job.seconds(lambda: engine.generate(prompts, options, use_tqdm=False), job.steps)
    job.report("its defaults", seconds)


def trl_rollout_rows(job: Job) -> int:
    """TRL holds up to three fp32 copies of a rollout's logits: 119 GB for the whole batch."""
    w, rows = job.workload, job.workload.sequences
    if job.device == "cuda":
        room = 0.9 * torch.cuda.mem_get_info()[1] - 20 * w.shape.parameters()
        while rows > 1 and 12 * rows * w.new_tokens * w.shape.vocabulary > room:
            rows //= 2
    return rows


def trl_ppo(job: Job, rows: int, micro_batch: int) -> None:
    from bench import trl_ppo
    from bench.trl_side import Tuning

    w, output = job.workload, job.found.with_name(f"trl-{rows}")
    workload = Workload("G", "ppo", w.name, rows, 3, w.prompt_tokens, w.new_tokens)
    steps, tuning = min(job.steps, SLOW_STEPS), Tuning("mkl", micro_batch, rows)
    config = trl_ppo.make_config(workload, output, steps, tuning, job.device)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(job.inputs.model("policy"))
    trl_ppo.run_trainer(config, tokenizer, job.inputs, job.model, tuned=True)
    seconds = statistics.median(row["time/step"] for row in read_steps(output)[1:])
    parts = w.sequences // rows
    split = f", {parts} steps of {rows} rows as more do not fit" if parts > 1 else ""
    setting = f"bf16 weights and moments, SDPA, fused AdamW, micro-batches of {micro_batch}{split}"
    job.report(setting, parts * seconds)


def ppo(job: Job) -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # As in eager sampling.
    w, rows = job.workload, trl_rollout_rows(job)
    micro_batch = min(rows, w.peer_micro_tokens // 2 // (w.prompt_tokens + w.new_tokens))
    try:
        return trl_ppo(job, rows, micro_batch)
    except torch.OutOfMemoryError as error:
        print(f"{rows} rows do not fit: {error}", flush=True)
    gc.unfreeze()
    gc.collect()
    trl_ppo(job, rows // 2, micro_batch // 2)


PEERS = {
    "training transformers": training,
    "sampling transformers": sampling,
    "sampling vLLM": vllm_sampling,
    "ppo TRL": ppo,
}

if __name__ == "__main__":
    fields = json.loads(sys.argv[2])
    fields["workload"] = WORKLOADS[fields["workload"]]
    fields |= {"inputs": Inputs(Path(fields["inputs"])), "found": Path(fields["found"])}
    torch.manual_seed(0)
    PEERS[sys.argv[1]](Job(**fields))
