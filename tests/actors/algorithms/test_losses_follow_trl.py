"""Twenty steps beside TRL's own trainers, on the same batches, each with its own tokenizing."""

import datasets
import pytest
import torch
import transformers
import trl

from support.tiny_tokenizers import SENTENCES, prompt_of
from support.torch_models import load_classifier, load_language_model
from support.training_checks import offline

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

STEPS, BATCH, RATE = 20, 4, 3e-4
TOLERANCE = 1e-3
PAIRS = [
    {
        "prompt": prompt_of(2 + i % 9) + ":",
        "chosen": " " + SENTENCES[i % len(SENTENCES)][: 5 + i % 17].strip(),
        "rejected": " " + SENTENCES[(i + 1) % len(SENTENCES)][: 3 + i % 13].strip(),
    }
    for i in range(STEPS * BATCH // 2)  # Two epochs, so that the cached reference is used too.
]
CHATS = [
    {
        "messages": [
            {"role": role, "content": text}
            for turn in range(1 + i % 2)
            for role, text in [("user", pair["prompt"]), ("assistant", pair["chosen"][turn + 1 :])]
        ]
    }
    for i, pair in enumerate(PAIRS)
]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>\n{% if m.role == 'user' %}{{ m.content }}\n"
    "{% else %}{% generation %}{{ m.content + eos_token }}{% endgeneration %}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
)


def trl_losses(name, folder, rows, scratch, template=None, **settings):
    config = getattr(trl, f"{name}Config")(
        output_dir=scratch / "trl",
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=RATE,
        adam_beta2=0.95,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template
    load = load_classifier if name == "Reward" else load_language_model
    reference = {"ref_model": load(folder, torch.float32)} if name == "DPO" else {}
    trainer = getattr(trl, f"{name}Trainer")(
        load(folder, torch.float32),
        args=config,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        **reference,
    )
    trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def assert_follows(cli, algorithm, folder, rows, changes, expected):
    adamw = {"policy.optimizer.name": "adamw", "policy.lr": RATE, "policy.grad_clip": 1}
    run = cli.train(rows, offline(algorithm, folder, adamw | {"steps": STEPS} | changes))
    assert len(expected) == STEPS and abs(expected[-1] - expected[0]) > 20 * TOLERANCE
    assert run.series("train/loss") == pytest.approx(expected, abs=TOLERANCE)


DPO_LOSSES = {
    "sigmoid": ({}, {}),
    "hinge": ({"dpo.loss": "hinge"}, {"loss_type": "hinge"}),
    "IPO": (
        {"dpo.loss": "ipo", "dpo.length_normalize": True, "dpo.beta": 0.5},
        {"loss_type": "ipo", "beta": 0.5},
    ),
    "NLL": ({"dpo.nll_coef": 0.5}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.5]}),
}


@pytest.mark.parametrize("loss", DPO_LOSSES)
def test_dpo(cli, zoo, tmp_path, loss):
    ours, theirs = DPO_LOSSES[loss]
    folder = zoo.language_model("llama")
    assert_follows(
        cli, "dpo", folder, PAIRS, ours, trl_losses("DPO", folder, PAIRS, tmp_path, **theirs)
    )


def test_sft_on_completions(cli, zoo, tmp_path):
    folder = zoo.language_model("llama")
    rows = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in PAIRS]
    assert_follows(cli, "sft", folder, rows, {}, trl_losses("SFT", folder, rows, tmp_path))


def test_sft_on_assistant_turns(cli, zoo, tmp_path):
    folder = zoo.language_model("llama")
    expected = trl_losses("SFT", folder, CHATS, tmp_path, TEMPLATE, assistant_only_loss=True)
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    assert_follows(
        cli, "sft", folder, CHATS, {"data.chat_template": tmp_path / "template.jinja"}, expected
    )


def test_reward_model(cli, zoo, tmp_path):
    folder = zoo.classifier("llama")
    expected = trl_losses("Reward", folder, PAIRS, tmp_path, center_rewards_coefficient=0.01)
    assert_follows(cli, "reward_model", folder, PAIRS, {"reward_model.center_coef": 0.01}, expected)
