"""Folders with the shapes of Llama 3 and no weights."""

import json
import shutil
from pathlib import Path

import pytest

TINY_MODEL = Path(__file__).resolve().parents[3] / "configs" / "tiny_model"
SHAPE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"1B": (2048, 8192, 16, 32), "8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}


@pytest.fixture(scope="session")
def llamas(tmp_path_factory):
    folders = {}
    for name, shape in SHAPES.items():
        folder = shutil.copytree(TINY_MODEL, tmp_path_factory.mktemp("llama") / name)
        config = json.loads((folder / "config.json").read_text())
        config |= dict(zip(SHAPE_KEYS, shape, strict=True))
        config |= {"vocab_size": 128256, "num_key_value_heads": 8, "max_position_embeddings": 8192}
        (folder / "config.json").write_text(json.dumps(config))
        judge = shutil.copytree(folder, folder.with_name("judge"))
        config |= {"architectures": ["LlamaForSequenceClassification"], "id2label": {"0": "score"}}
        (judge / "config.json").write_text(json.dumps(config))
        folders[name] = folder
    return folders
