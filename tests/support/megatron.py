"""megatron-core's data set code, without the training stack that its package imports."""

import functools
import importlib
import importlib.util
import sys
import types
from pathlib import Path

import numpy as np


@functools.cache
def module(name):
    if "megatron.core" not in sys.modules:
        core = types.ModuleType("megatron.core")
        core.__path__ = [str(Path(p) / "core") for p in _locations()]
        utils = types.ModuleType("megatron.core.utils")
        utils.log_single_rank = lambda *args, **kwargs: None
        tokenizers = types.ModuleType("megatron.core.tokenizers")
        tokenizers.MegatronTokenizerBase = object
        sys.modules.update({m.__name__: m for m in (core, utils, tokenizers)})
    return importlib.import_module(f"megatron.core.datasets.{name}")


def _locations():
    return importlib.util.find_spec("megatron").submodule_search_locations


def write(prefix, documents, dtype=np.uint16, sentence=None):
    """With `sentence`, each document is cut into sequences of that many tokens."""
    builder = module("indexed_dataset").IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype)
    for ids in documents:
        step = sentence or max(len(ids), 1)
        lengths = [len(ids[at : at + step]) for at in range(0, max(len(ids), 1), step)]
        builder.add_document(np.array(ids, dtype=dtype), lengths)
    builder.finalize(f"{prefix}.idx")
    return prefix


def read(prefix):
    data = module("indexed_dataset").IndexedDataset(str(prefix))
    bounds = data.document_indices.tolist()
    return [
        [int(token) for sequence in range(start, end) for token in data[sequence]]
        for start, end in zip(bounds, bounds[1:], strict=False)
    ]


def split(text, n):
    """The range of each share among n documents."""
    config = module("blended_megatron_dataset_config")
    shares = config.convert_split_vector_to_split_matrix(config.parse_and_normalize_split(text))
    return [range(*(round(edge * float(n)) for edge in share or (0, 0))) for share in shares]


def blend(weights, n):
    """The data set of each of the first n samples, and the sample's number in it."""
    sets, samples = np.zeros(n, np.int16), np.zeros(n, np.int64)
    shares = np.array(module("utils").normalize(weights))
    module("helpers_cpp").build_blending_indices(sets, samples, shares, len(weights), n, False)
    return list(zip(sets.tolist(), samples.tolist(), strict=True))
