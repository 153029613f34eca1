"""Runs OpenRLHF's own reward server on a free port, with a stand-in model that counts words."""

import importlib.util
import runpy
import socket
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import uvicorn

PACKAGE = Path(importlib.util.find_spec("openrlhf").origin).parent


class Counts(list):
    def to(self, _):
        return self

    def tolist(self):
        return list(self)


def tokenize(texts, **_):
    counts = Counts(float(len(text.split())) for text in texts)
    return {"input_ids": counts, "attention_mask": counts}


def serve(app, **_):
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/get_reward", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


model = MagicMock(side_effect=lambda counts, _: counts)
sys.modules |= {
    "torch": MagicMock(),
    "openrlhf.models": SimpleNamespace(get_llm_for_sequence_regression=lambda *_, **__: model),
    "openrlhf.utils": SimpleNamespace(get_tokenizer=lambda *_, **__: tokenize),
    "openrlhf.utils.config": SimpleNamespace(**runpy.run_path(PACKAGE / "utils" / "config.py")),
    "openrlhf.utils.logging_utils": MagicMock(),
}
uvicorn.run = serve
runpy.run_path(PACKAGE / "cli" / "serve_rm.py", run_name="__main__")
