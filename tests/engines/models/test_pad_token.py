"""A saved reward model's tokenizer can pad a batch in transformers."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from support.tiny_tokenizers import EOS
from support.training_checks import PAIRS, offline

pytest_plugins = ["support.fixtures"]


@pytest.mark.parametrize("settings", [{"model_max_length": 1024}, None], ids=["gpt2", "absent"])
def test_it_is_named_when_the_tokenizers_settings_have_no_eos(cli, zoo, tmp_path, settings):
    base = shutil.copytree(zoo.language_model("gpt2"), tmp_path / "base")
    for name in "tokenizer_config.json", "special_tokens_map.json":
        (base / name).unlink(missing_ok=True)
    if settings:
        (base / "tokenizer_config.json").write_text(json.dumps(settings))
    run = cli.train(PAIRS, offline("reward_model", base, {"steps": 1}))
    assert AutoTokenizer.from_pretrained(run.folder / "model").pad_token_id == EOS
