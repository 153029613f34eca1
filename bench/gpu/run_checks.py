"""Whole training runs on small random models."""

import json
import math
import random
import re
import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial

from bench.gpu import speed
from bench.gpu.context import (
    PRECISIONS,
    ROOT,
    Check,
    Context,
    Settings,
    Skipped,
    query_gpu,
    require,
    write_lines,
)
from bench.gpu.score_checks import SHAPES
from bench.gpu.shapes import WORKLOADS, Shape, prompts, write_model
from bench.measure import Row, read_steps

ROLES = ("policy", "reference", "critic", "generator", "reward")
LEARNER = Shape("llama", 128, 2, 2, 1, 256, 24)
LLAMA_70B = Shape("llama", 8192, 80, 64, 8, 28672, 1003)
FOLLOWED = ("reward", "length", "entropy", "grad_norm", "value_loss", "value_grad_norm")
CROWDERS, TRIAL_TOKENS = ("policy", "critic", "generator"), 16384
MIB = 1 << 20


@dataclass(frozen=True)
class Run:
    steps: list[Row]
    weights: bytes
    offloaded: list[str]  # The roles that slept.

    def series(self, key: str) -> list[float]:
        return [row[f"train/{key}"] for row in self.steps]


def mib_in_use() -> int:
    """Of the whole card: in a container, nvidia-smi cannot tell the processes apart."""
    return int(subprocess.check_output(query_gpu("memory.used")))


class RunChecks:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.learner = context.folder()
        shutil.copytree(ROOT / "configs/tiny_model", self.learner, dirs_exist_ok=True)
        (self.learner / "config.json").write_text(json.dumps(LEARNER.config()), encoding="utf-8")
        shapes = SHAPES
        if context.tiny:
            shapes = {name: replace(WORKLOADS["tiny"].shape, family=name) for name in SHAPES}
        self.models = {name: write_model(context.folder(), shapes[name]) for name in shapes}
        self.reward_model = write_model(context.folder(), shapes["bert"], labels=1)
        lengths = random.Random(0).choices(range(1, 6 if context.tiny else 150), k=48)
        texts = [row["prompt"] for row in prompts(shapes["gpt2"], lengths)]
        rows = [
            {"prompt": text, "chosen": f" {texts[i - 1]}", "rejected": f" {texts[i - 2]}"}
            for i, text in enumerate(texts)
        ]
        self.rows = write_lines(context.folder() / "rows.jsonl", rows)

    def learning(self, precision: str) -> Settings:
        """configs/ppo_tiny.yaml, on a model with heads of the usual width."""
        pattern = "good|bad|red" if self.context.tiny else r"^( \w+){0,3} good$"
        return {
            "algorithm": "ppo",
            "steps": 2 if self.context.tiny else 60,
            "batch_size": 4 if self.context.tiny else 96,
            "precision": self.context.precision(precision),
            "data.train": ROOT / "configs/data/tiny_prompts.jsonl",
            "policy": {"model": self.learner, "init": "random", "lr": 5e-4},
            "critic.lr": 5e-4,
            "generator.max_new_tokens": 8,
            "reward": {"rule": "regex", "pattern": pattern},
            "rl.kl_coef": 0.02,
        }

    def short(self, algorithm: str, family: str) -> Settings:
        """Sequences that span several tiles and pages. PPO has all five actors."""
        settings: Settings = {
            "algorithm": algorithm,
            "steps": 2 if self.context.tiny else 4,
            "batch_size": 2 if self.context.tiny else 12,
            "data.train": self.rows,
            "policy": {"model": self.models[family], "init": "random", "lr": 1e-4},
        }
        if algorithm != "dpo":
            settings["generator.max_new_tokens"] = 3 if self.context.tiny else 80
            settings["reward"] = {"model": self.reward_model, "init": "random"}
            settings["rl.samples_per_prompt"] = 2
        if algorithm == "ppo":
            settings |= {"rl.passes": 2, "rl.minibatch_size": 8}
        return settings

    def train(self, settings: Settings) -> Run:
        config = self.context.config({"threads": 2, **settings})
        self.context.troupe("run", config)
        folder = config.with_name("run")
        logs = sorted(folder.glob("logs/*.log"))
        offloaded = [log.stem for log in logs if b"offloaded" in log.read_bytes()]
        run = Run(read_steps(folder), (folder / "model/model.safetensors").read_bytes(), offloaded)
        self.context.results.log(f"{config}, first and last: {run.steps[0]}\n{run.steps[-1]}")
        require(len(run.steps) == settings["steps"], f"only {len(run.steps)} steps")
        require(None not in run.series("loss"), "a loss is not finite")
        require(any(row.get("train/grad_norm") for row in run.steps), "no step had a gradient")
        return run

    def shared(self, settings: Settings) -> Run:
        run: Run = self.context.once(repr(settings), partial(self.train, settings))
        return run

    def learns(self, settings: Settings) -> str:
        rewards = self.shared(settings).series("reward")
        if self.context.tiny:
            raise Skipped("it ran, but too briefly to learn")
        first, last = rewards[0], statistics.mean(rewards[-5:])
        return require(first < 0.2 and last > 0.8, f"reward from {first:.2f} to {last:.2f}")

    def no_gap(self, settings: Settings) -> str:
        gaps = self.shared(settings).series("logprob_gap")
        return require(
            all(gap == 0 for gap in gaps), f"at most {max(gaps):.2g} in {len(gaps)} steps"
        )

    def same_weights(self, settings: Settings, changes: Settings) -> str:
        second, first = self.train(settings | changes), self.shared(settings)
        same = first.weights == second.weights
        return require(same, "the same bytes" if same else "the final weights differ")

    def crowded(self, settings: Settings) -> Settings:
        """Each of CROWDERS reserves over half of the card, so no two are ever awake together."""
        tokens = {f"{role}.micro_batch_tokens": TRIAL_TOKENS for role in CROWDERS}
        plan = self.plan(settings | tokens)
        card = plan["gpus"][0]["available_bytes"]
        work = {actor["role"]: actor.get("work_bytes") for actor in plan["actors"]}
        return {f"{role}.offload": "idle" for role in ROLES} | {
            f"{role}.micro_batch_tokens": min(1 << 24, int(0.52 * card / work[role] * TRIAL_TOKENS))
            for role in CROWDERS
        }

    def offload_changes_nothing(self, settings: Settings) -> str:
        if not self.context.on_gpu:
            raise Skipped("it needs a card to fill")
        run = self.train(settings | self.crowded(settings))
        require(set(CROWDERS) <= set(run.offloaded), f"only these slept: {run.offloaded}")
        require(run.weights == self.shared(settings).weights, "the final weights differ")
        return f"the same bytes; these slept: {', '.join(run.offloaded)}"

    def dpo_starts_at_ln2(self) -> str:
        loss = self.shared(self.short("dpo", "llama")).series("loss")[0]
        return require(abs(loss - math.log(2)) < 1e-6, f"the first loss is {loss:.7f}")

    def follows_the_cpu(self) -> str:
        settings = self.learning("fp32") | {"steps": 3, "reward": {"rule": "length"}}
        settings["batch_size"] = 4 if self.context.tiny else 16
        ours, cpu = self.train(settings), self.train(settings | {"device": "cpu"})
        worst, key = max(
            (abs(a - b) / max(abs(b), 1e-6), key)
            for key in FOLLOWED
            for a, b in zip(ours.series(key), cpu.series(key), strict=True)
        )
        return require(worst < 1e-3, f"3 steps; largest relative difference {worst:.1e}, in {key}")

    def plan(self, settings: Settings) -> Row:
        output = self.context.troupe("check", self.context.config(settings), "--json")
        plan: Row = json.loads(output.stdout)
        return plan

    def five_share_a_card(self) -> str:
        settings = self.short("ppo", "qwen3")
        self.shared(settings)
        places = {
            a["role"]: " ".join([a["device"], *a["devices"]]) for a in self.plan(settings)["actors"]
        }
        card = "cpu" if self.context.device == "cpu" else "cuda 0:0"
        require(places == dict.fromkeys(ROLES, card), f"they are placed as {places}")
        return f"all on {card}"

    def too_large_is_refused(self) -> str:
        policy = {"model": write_model(self.context.folder(), LLAMA_70B), "init": "random"}
        config = self.context.config(self.short("ppo", "llama") | {"policy": policy})
        message = self.context.troupe("run", config, status=2).stderr.split("error: ")[-1].strip()
        advises = re.search("offload|recompute|micro_batch_tokens|smaller", message)
        return require(bool(advises), message)

    def memory_is_within_the_plan(self) -> str:
        workload = WORKLOADS["tiny" if self.context.tiny else "0.5B"]
        settings = speed.Timer(self.context, workload).ppo_settings() | {"steps": 2}
        planned = sum(actor["bytes_per_rank"] for actor in self.plan(settings)["actors"]) // MIB
        if not self.context.on_gpu:
            self.context.steps_of(settings)
            raise Skipped(f"planned {planned} MiB, and there is no GPU to measure")
        readings, ended = [mib_in_use()], False
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.context.steps_of, settings)
            while not ended:
                ended = bool(wait([running], timeout=0.05).done)
                readings.append(mib_in_use())
        running.result()
        used = max(readings) - readings[0]
        return require(0 < used <= planned, f"used {used} MiB of {planned} planned")


def checks(context: Context) -> list[Check]:
    run = RunChecks(context)
    learning = {f"PPO {bits}": run.learning(bits) for bits in PRECISIONS}
    ppo, remax = run.short("ppo", "qwen3"), run.short("remax", "gpt2")
    online = {"PPO qwen3": ppo, "ReMax gpt2": remax, "ReMax qwen2": run.short("remax", "qwen2")}
    variants: dict[str, Settings] = {
        "one seed": {},
        "recompute": {"policy.recompute": True, "critic.recompute": True},
    }
    cpu_generator = run.learning("auto") | {"generator.device": "cpu"}
    return [
        *(Check(f"learns: {name}", partial(run.learns, s)) for name, s in learning.items()),
        Check("learns: PPO, generator on the CPU", partial(run.learns, cpu_generator)),
        *(
            Check(f"no gap: {name}", partial(run.no_gap, s))
            for name, s in (online | learning).items()
        ),
        *(
            Check(f"same weights: {name}", partial(run.same_weights, ppo, changes))
            for name, changes in variants.items()
        ),
        Check("same weights: one seed, gpt2", partial(run.same_weights, remax, {})),
        Check("DPO starts at ln 2", run.dpo_starts_at_ln2),
        Check("fp32 follows the CPU", run.follows_the_cpu),
        Check("five actors share a card", run.five_share_a_card),
        Check("a 70B plan is refused", run.too_large_is_refused),
        Check("same weights: offload", partial(run.offload_changes_nothing, ppo), alone=True),
        Check("memory is within the plan", run.memory_is_within_the_plan, alone=True),
    ]
