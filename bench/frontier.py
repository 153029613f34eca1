"""Reward against KL on the sentiment task, as in figure 2 of the DPO paper.

Trains distilgpt2 with each method, evaluates it along the way on prompts that it has not seen, and
writes a table and frontier.png. A run that is already in the output folder is not repeated.
"""

import argparse
import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from bench import report
from bench.measure import Row
from bench.sentiment import JUDGE, PROGRAM, REPLY_TOKENS, START, openings

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
PROMPTS = CONFIGS / "data" / "review_openings.jsonl"
HELD_OUT_PROMPTS = 128
# PPO, ReMax and DPO each train on 32 replies a step, and on each reply once.
STEPS, REPLIES_A_STEP, REPLIES_A_PROMPT = 60, 32, 4


@dataclass(frozen=True)
class Trial:
    method: str
    recipe: str
    setting: str
    steps: int = STEPS

    @property
    def name(self) -> str:
        return f"{self.method.lower()}-{self.setting.split('=')[1]}"


TRIALS = [
    *(Trial("PPO", "ppo_sentiment", f"rl.kl_coef={coef}") for coef in (0.05, 0.3)),
    *(Trial("ReMax", "remax_sentiment", f"rl.kl_coef={coef}") for coef in (0.1, 0.5, 2)),
    *(Trial("DPO", "remax_sentiment", f"dpo.beta={beta}") for beta in (0.1, 0.5)),
    Trial("GRPO", "grpo_sentiment", "rl.kl_coef=0.1", steps=40),
    Trial("RLOO", "rloo_sentiment", "rl.kl_coef=0.14", steps=40),
    Trial("REINFORCE++", "reinforce_pp_sentiment", "rl.kl_coef=0.14", steps=40),
]


def as_lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def ask(command: str, model: str, rows: Iterable[Row], *settings: str) -> list[Row]:
    arguments = [str(PROGRAM), command, model, "--input", "-", *settings]
    output = subprocess.check_output(arguments, input=as_lines(rows).encode())
    return [json.loads(line) for line in output.splitlines()]


def preference_pairs() -> list[Row]:
    """The judge ranks four of the starting model's replies; first beats third, second fourth."""
    rows = map(json.loads, PROMPTS.read_text(encoding="utf-8").splitlines())
    prompts = [row for row in rows for _ in range(REPLIES_A_PROMPT)][: STEPS * REPLIES_A_STEP]
    lengths = (f"{limit}_new_tokens={REPLY_TOKENS}" for limit in ("min", "max"))
    samples = ask("generate", START, prompts, *lengths)
    verdicts = ask("score", JUDGE, ({"text": s["prompt"] + s["response"]} for s in samples))
    scored = [
        (verdict["logits"][1], s["response"]) for verdict, s in zip(verdicts, samples, strict=True)
    ]
    pairs = []
    for first in range(0, len(scored), REPLIES_A_PROMPT):
        ranked = [
            reply for _, reply in sorted(scored[first : first + REPLIES_A_PROMPT], reverse=True)
        ]
        half = REPLIES_A_PROMPT // 2
        pairs += [
            {"prompt": samples[first]["prompt"], "chosen": chosen, "rejected": rejected}
            for chosen, rejected in zip(ranked[:half], ranked[half:], strict=True)
        ]
    return pairs


def dpo_settings(folder: Path, held_out: list[str]) -> list[str]:
    """DPO reads held-out pairs, of which only the prompts matter here."""
    pairs, held_out_pairs = folder / "pairs.jsonl", folder / "held_out_pairs.jsonl"
    if not pairs.exists():
        pairs.write_text(as_lines(preference_pairs()), encoding="utf-8")
    rows = ({"prompt": prompt, "chosen": " good", "rejected": " bad"} for prompt in held_out)
    held_out_pairs.write_text(as_lines(rows), encoding="utf-8")
    return [
        *("algorithm=dpo", "rl=null", "eval.answers=true", "policy.lr=3e-5"),
        *(
            f"batch_size={REPLIES_A_STEP // 2}",
            f"data.train={pairs}",
            f"data.eval={held_out_pairs}",
        ),
    ]


def curve(trial: Trial, folder: Path, held_out: list[str]) -> list[Row]:
    """The run's evaluations, from before its first step."""
    output, prompts = folder / trial.name, folder / "held_out.jsonl"
    if not (output / "model").exists():
        prompts.write_text(as_lines({"prompt": prompt} for prompt in held_out), encoding="utf-8")
        is_dpo = trial.method == "DPO"
        recipe = CONFIGS / f"{trial.recipe}.yaml"
        settings = [
            *(f"output={output}", "resume=never", f"steps={trial.steps}", "checkpoint.keep=0"),
            *(f"data.train={PROMPTS}", f"data.eval={prompts}", f"eval.every={trial.steps // 4}"),
            *(dpo_settings(folder, held_out) if is_dpo else []),
            trial.setting,
        ]
        subprocess.run([PROGRAM, "run", recipe, *settings], check=True)
    rows = map(json.loads, (output / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    return [row for row in rows if "eval/reward" in row]


def plot(curves: dict[Trial, list[Row]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    methods = list(dict.fromkeys(trial.method for trial in curves))
    styles = {method: iter(["o-", "o--", "o:"]) for method in methods}
    for trial, rows in curves.items():
        axes.plot(
            [row["eval/kl"] for row in rows],
            [row["eval/reward"] for row in rows],
            next(styles[trial.method]),
            color=f"C{methods.index(trial.method)}",
            label=f"{trial.method}, {trial.setting.split('.', 1)[1]}",
        )
    axes.set(xlabel="KL to distilgpt2, nats a reply", ylabel="Held-out reward")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def table(curves: dict[Trial, list[Row]]) -> str:
    rows = [["Method", "Setting", "Steps", "Reward before", "Reward after", "KL after"]]
    for trial, (first, *_, last) in curves.items():
        figures = (first["eval/reward"], last["eval/reward"], last["eval/kl"])
        rows.append(
            [trial.method, f"`{trial.setting}`", str(last["step"]), *(f"{x:.2f}" for x in figures)]
        )
    return report.table(rows)


def main() -> None:
    names = [trial.name for trial in TRIALS]
    parser = argparse.ArgumentParser("bench/run.sh frontier", description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text or TSV file, such as SST-2's dev set")
    parser.add_argument("output", type=Path, help="the folder for the runs and the figure")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the runs to show")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    held_out = openings(args.sentences, seed=0)[:HELD_OUT_PROMPTS]
    curves = {t: curve(t, args.output, held_out) for t in TRIALS if t.name in args.only}
    plot(curves, args.output / "frontier.png")
    print(table(curves))


if __name__ == "__main__":
    main()
