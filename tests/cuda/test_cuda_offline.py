"""Pre-training, distillation and encoders on the emulated CUDA path, beside the CPU in fp32."""

import pytest
from safetensors.torch import load
from transformers import AutoModelForPreTraining

from support.emulator import emulated, needs_emulator
from support.encoders import EncoderZoo
from support.precision_checks import MARGINS, assert_metrics_follow, update_error
from support.tiny_t5 import t5_folder
from support.tiny_tokenizers import SENTENCES
from support.training_checks import offline

pytest_plugins = ["support.fixtures"]
pytestmark = [pytest.mark.unsanitized, needs_emulator]

ROWS = [{"text": text, "label": i % 2} for i, text in enumerate(SENTENCES)]
SHORT = {"steps": 2, "batch_size": 2, "data.max_length": 20, "policy.dropout": 0.1}


@pytest.fixture
def check(cli):
    def follows_the_cpu(algorithm, model, precision, changes=()):
        settings = offline(algorithm, model, SHORT | dict(changes))
        wanted = cli.train(ROWS, settings)
        run = cli.train(ROWS, settings | {"device": "cuda", "precision": precision}, emulated())
        assert_metrics_follow(run, wanted.metrics, MARGINS[precision])
        assert update_error(run, load(wanted.weight_bytes()), model) < MARGINS[precision]

    return follows_the_cpu


def test_pretraining_with_resets(check, zoo):
    resets = {"pretrain.reset_attention": True, "pretrain.reset_positions": True}
    check("pretrain", zoo.language_model("gpt2-inner"), "bf16", resets)


def test_span_corruption(check, zoo):
    # T5 does not scale its scores, so a wider random one turns any rounding into other attention.
    model = t5_folder(zoo, "flan", d_model=16, d_kv=8, num_layers=1, num_decoder_layers=2)
    check("pretrain", model, "bf16")


@pytest.mark.parametrize(("top_k", "precision"), [(0, "fp32"), (9, "bf16")])
def test_distillation(check, zoo, top_k, precision):
    teaching = {"distill.top_k": top_k, "distill.temperature": 2}
    teaching["reference.model"] = zoo.language_model("llama")
    check("distill", zoo.language_model("gpt2-inner"), precision, teaching)


def test_masked_tokens_and_sentence_order(check, tmp_path):
    model = EncoderZoo(tmp_path).encoder("bert", AutoModelForPreTraining)
    check("mlm", model, "fp32", {"mlm.sentence_order": True})


def test_classes(check, zoo):
    check("classify", zoo.classifier("bert", labels=2), "bf16", {"data.overlong": "keep_start"})
