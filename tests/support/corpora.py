"""Small corpora, and pre-training runs that keep their samples."""

import itertools
import random

from support.tiny_tokenizers import EOS, SENTENCES, VOCAB
from support.training_checks import offline


def random_documents(seed, n, longest=30, vocabulary=VOCAB):
    rng = random.Random(seed)
    return [
        [*(rng.randrange(2, vocabulary) for _ in range(rng.randrange(1, longest))), EOS]
        for _ in range(n)
    ]


def random_text(seed, n_lines):
    rng = random.Random(seed)
    return "".join(rng.choice(SENTENCES) + rng.choice(["\n", "\n\n", " "]) for _ in range(n_lines))


def joined(documents):
    return list(itertools.chain.from_iterable(documents))


def windows(ids, length, keep_rest=False):
    """Each has length + 1 tokens, and starts with the last of the one before."""
    end = len(ids) - (1 if keep_rest else length)
    return [ids[at : at + length + 1] for at in range(0, end, length)]


def pretraining(model, data, changes=()):
    settings = {"data.train": data, "data.max_length": 8, "checkpoint.keep": 0}
    return offline("pretrain", model, settings | dict(changes))


def sampled(run):
    return [row["prompt_ids"] + row["response_ids"] for row in run.samples]
