"""Tiny T5s, and what transformers computes with them."""

import functools
import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

from support.tiny_tokenizers import SENTENCES, load_tokenizer
from support.torch_models import pick
from support.torch_training import Replay

SENTINELS = 20

# Test prompts are longer than the distance, so that every bucket is in play.
_ORIGINAL = {
    "d_model": 40,
    "d_kv": 12,
    "num_heads": 4,
    "d_ff": 52,
    "num_layers": 2,
    "num_decoder_layers": 3,
    "relative_attention_num_buckets": 12,
    "relative_attention_max_distance": 20,
    "layer_norm_epsilon": 1e-3,
    "decoder_start_token_id": 0,
}
_GATED = {**_ORIGINAL, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
T5S = {"original": _ORIGINAL, "flan": _GATED, "unscaled-tied": _GATED}


@functools.cache
def unigram():
    """T5's kind of tokenizer."""
    words = sorted({"▁" + word for line in SENTENCES for word in line.split() if word.isalpha()})
    letters = "▁" + string.ascii_letters + string.digits + string.punctuation
    specials = ["<pad>", "</s>", "<unk>"]
    sentinels = [f"<extra_id_{i}>" for i in reversed(range(SENTINELS))]
    pieces = [*specials, *dict.fromkeys([*letters, *words]), *sentinels]
    tokenizer = Tokenizer(models.Unigram([(piece, -5.0) for piece in pieces], 2))
    splits = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(specials + sentinels)
    return tokenizer


@functools.cache
@torch.no_grad()
def _saved(root, name, changes):
    config = T5Config(vocab_size=unigram().get_vocab_size() + 2, **T5S[name] | dict(changes))
    model = T5ForConditionalGeneration(config)
    if name == "flan":  # transformers ties every new model, but loads one with a head of its own.
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    generator = torch.Generator().manual_seed(0)
    for key, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.copy_(1 + 0.2 * noise if "layer_norm" in key else 0.2 * noise)
    folder = root / f"t5-{len(list(root.iterdir()))}"
    model.save_pretrained(folder)
    roles = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=unigram(), **roles).save_pretrained(folder)
    return folder


def t5_folder(zoo, name="original", **changes):
    return _saved(zoo.root, name, tuple(changes.items()))


def load_t5(folder, dtype=torch.float64):
    model, report = T5ForConditionalGeneration.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def t5_logprobs(model, prompt, reply):
    logits = model(torch.tensor([prompt]), labels=torch.tensor([reply]), use_cache=False).logits
    return pick(logits[0].double().log_softmax(-1), reply)


class T5Sft(Replay):
    def __init__(self, run):
        self.run, self.settings, self.metrics = run, run.settings, []
        start = self.settings["policy.model"]
        self.tokenizer = load_tokenizer(start)
        self.policy = self.trainer("policy.", load_t5(start))
        self.trainers = {"model": self.policy}

    def logprobs(self, row):
        ids = self.encode(row["prompt"]), self.encode(row["completion"])
        return t5_logprobs(self.policy.model, *ids)

    def step(self, step, rows):
        self.update_policy(-torch.cat([self.logprobs(row) for row in rows]).mean(), step)
