"""Gradients of every decoder, read from one step of plain SGD, and the folders that it exports."""

import pytest
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from support.tiny_models import DECODERS, FAMILIES
from support.tiny_tokenizers import SENTENCES, byte_level, prompt_of
from support.torch_models import assert_logprobs_match, load_language_model
from support.torch_offline import Dpo
from support.torch_online import Ppo
from support.training_checks import PAIRS, PROMPTS, assert_run_matches, dpo, ppo, sgd

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.fixtures"]

# At a rate of 1 the change in a weight is its gradient, far above the weight's own rounding.
ONE_STEP = {"steps": 1, **sgd("policy", 1.0)}


def assert_loads_whole(kind, folder):
    _, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report


@pytest.mark.parametrize("name", DECODERS)
def test_policy_and_critic_gradients(cli, zoo, name):
    changes = {
        **ONE_STEP,
        **sgd("critic", 1.0),
        "critic.model": zoo.classifier(name),  # A zero head would hide the body's gradient.
        "rl.samples_per_prompt": 2,
        "rl.whiten": True,
    }
    run = cli.train(PROMPTS, ppo(zoo.language_model(name), changes))
    assert_run_matches(Ppo(run))
    assert_loads_whole(AutoModelForCausalLM, run.folder / "model")
    assert_loads_whole(AutoModelForSequenceClassification, run.folder / "critic")


@pytest.mark.parametrize("kernels", [None, "reference"])
@pytest.mark.parametrize("name", FAMILIES)
def test_gradients_through_long_shared_prompts(cli, zoo, name, kernels):
    rows = [
        {"prompt": prompt_of(n), "chosen": " ".join(SENTENCES[1:4]), "rejected": SENTENCES[4]}
        for n in (63, 64, 130)
    ]
    settings = dpo(zoo.language_model(name), {**ONE_STEP, "batch_size": 3})
    run = cli.train(rows, settings, env=kernels and {"TROUPE_KERNELS": kernels})
    assert_run_matches(Dpo(run))


@pytest.mark.parametrize("name", ["gpt2", "llama3-rope", "mistral"])
def test_exported_model_means_the_same_to_both_programs(cli, zoo, name):
    run = cli.train(PAIRS, dpo(zoo.language_model(name)))
    exported = run.folder / "model"
    text = prompt_of(100)
    rows = cli.score(run.folder, [{"text": text}])
    assert_logprobs_match(load_language_model(exported), rows)
    assert_logprobs_match(Dpo(run).play().policy.model, rows)
    assert AutoTokenizer.from_pretrained(exported)(text).input_ids == byte_level().encode(text).ids


def test_export_from_half_precision_loads_as_float32(cli, zoo, editable):
    folder = editable(zoo.language_model("llama"))
    load_language_model(zoo.language_model("llama"), "bfloat16").save_pretrained(folder)
    run = cli.train(PAIRS, dpo(folder, {"steps": 1}))
    assert_run_matches(Dpo(run))
    # Left at bfloat16 in config.json, transformers would round most of the training away.
    assert str(load_language_model(run.folder / "model", "auto").dtype) == "torch.float32"
