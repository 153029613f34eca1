"""Small tokenizers, trained by `tokenizers` with each model family's published pipeline."""

import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, trainers
from tokenizers import decoders as dec
from tokenizers import models as mod
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

from support.tokenizer_texts import EDGE_CASES, PROSE, random_texts

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_SPLIT = LLAMA3_SPLIT.replace("{1,3}", "")
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
CORPUS = [PROSE] * 20 + EDGE_CASES + random_texts(random.Random(0), 300)


def train(model, trainer, **stages):
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    # Jansson cannot read a vocabulary that has NUL in a token.
    tokenizer.train_from_iterator([text.replace("\0", "") for text in CORPUS], trainer)
    return tokenizer


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)


def edited(tokenizer, edit):
    description = json.loads(tokenizer.to_str())
    edit(description)
    return Tokenizer.from_str(json.dumps(description))


def template(tokenizer, single):
    specials = [(name, tokenizer.token_to_id(name)) for name in single.split() if name != "$A"]
    return post.TemplateProcessing(single=single, special_tokens=specials)


def byte_level(specials, ignore_merges=False, **stages):
    tokenizer = train(
        mod.BPE(ignore_merges=ignore_merges),
        bpe_trainer(initial_alphabet=pre.ByteLevel.alphabet()),
        decoder=dec.ByteLevel(),
        **stages,
    )
    tokenizer.add_special_tokens(specials)
    return tokenizer


def split_then_bytes(pattern):
    only_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), only_bytes])


def gpt2():
    words = pre.ByteLevel(add_prefix_space=False)
    return byte_level(["<|endoftext|>"], pre_tokenizer=words, post_processor=post.ByteLevel())


def smollm2():
    words = pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])
    return byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], pre_tokenizer=words)


def roberta():
    specials = ["<s>", "</s>", AddedToken("<mask>", lstrip=True)]
    tokenizer = byte_level(specials, pre_tokenizer=pre.ByteLevel(add_prefix_space=True))
    sep, cls = ((name, tokenizer.token_to_id(name)) for name in ("</s>", "<s>"))
    tokenizer.post_processor = post.RobertaProcessing(sep, cls)
    return tokenizer


def llama3():
    specials = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"]
    tokenizer = byte_level(specials, True, pre_tokenizer=split_then_bytes(LLAMA3_SPLIT))
    bos = template(tokenizer, "<|begin_of_text|> $A")
    tokenizer.post_processor = post.Sequence([post.ByteLevel(), bos])

    def leave_words_that_no_merge_reaches(description):
        del description["model"]["merges"][600:]

    return edited(tokenizer, leave_words_that_no_merge_reaches)


def qwen():
    tokenizer = byte_level(
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        normalizer=norm.NFC(),
        pre_tokenizer=split_then_bytes(QWEN_SPLIT),
        post_processor=post.ByteLevel(),
    )
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])
    return tokenizer


def llama2(normalizer=None, pre_tokenizer=None, normalized=False):
    specials = ["<unk>", "<s>", "</s>"]
    steps = [dec.Replace("▁", " "), dec.ByteFallback(), dec.Fuse(), dec.Strip(" ", 1, 0)]
    tokenizer = train(
        mod.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        bpe_trainer(special_tokens=specials + BYTE_TOKENS, limit_alphabet=150),
        pre_tokenizer=pre.Metaspace(),
        decoder=dec.Sequence(steps),
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor = template(tokenizer, "<s> $A")

    def make_bytes_ordinary(description):
        kept = description["added_tokens"][: len(specials)]
        description["added_tokens"] = [{**token, "normalized": normalized} for token in kept]

    return edited(tokenizer, make_bytes_ordinary)


def llama2_legacy(normalized=False):
    return llama2(norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), None, normalized)


def bert(**options):
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer = train(
        mod.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(vocab_size=4000, special_tokens=specials, show_progress=False),
        normalizer=norm.BertNormalizer(**options),
        pre_tokenizer=pre.BertPreTokenizer(),
        decoder=dec.WordPiece(),
    )
    tokenizer.post_processor = template(tokenizer, "[CLS] $A [SEP]")
    return tokenizer


def word_level(pre_tokenizer):
    trainer = trainers.WordLevelTrainer(special_tokens=["<unk>", "</s>"], show_progress=False)
    return train(mod.WordLevel(unk_token="<unk>"), trainer, pre_tokenizer=pre_tokenizer)


FAMILIES = {
    "gpt2": gpt2,
    "smollm2": smollm2,
    "roberta": roberta,
    "llama3": llama3,
    "qwen": qwen,
    "llama2-legacy": llama2_legacy,
    "llama2-normalized-specials": lambda: llama2_legacy(normalized=True),
    "llama2-metaspace": lambda: llama2(None, pre.Metaspace(prepend_scheme="first", split=False)),
    "bert-uncased": bert,
    "bert-cased": lambda: bert(lowercase=False),
    "words": lambda: word_level(pre.Whitespace()),
    "words-split": lambda: word_level(pre.WhitespaceSplit()),
}
