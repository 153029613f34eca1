"""Small tokenizers, built with the `tokenizers` library."""

import functools

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

SENTENCES = [
    "The film was slow at first, but the ending made up for it.",
    "A small boat crossed the lake before the rain began.",
    "She said hello to the baker and bought three loaves.",
    "Nobody in the theatre laughed, and the music was too loud.",
    "The garden looks best in the morning, when the light is low.",
    "He wrote the answer on the board and then rubbed it out.",
    "Price: 12 coins, or $12 if you pay at the door.",
    "The train to the coast leaves at nine and stops twice.",
]
EOS_TEXT, PAD_TEXT = "<|endoftext|>", "<|pad|>"
EOS, PAD = 0, 1
VOCAB = 301  # Not a multiple of any vector or panel width.


@functools.cache
def byte_level(size=VOCAB):
    """GPT-2's kind of tokenizer. Another size gives ids other meanings."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=size,
        special_tokens=[EOS_TEXT, PAD_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(SENTENCES, trainer)
    assert tokenizer.get_vocab_size() == size
    return tokenizer


def listed(pieces):
    """EOS, then exactly these ASCII pieces. With no merges, text encodes letter by letter."""
    vocab = {piece: i for i, piece in enumerate([EOS_TEXT, *pieces])}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([EOS_TEXT])
    return tokenizer


@functools.cache
def word_piece():
    """BERT's kind of tokenizer."""
    letters = [chr(c) for c in range(33, 127) if not chr(c).isupper()]
    words = sorted({w for s in SENTENCES for w in s.lower().split() if w.isalpha() and len(w) > 1})
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    pieces = [*specials, *letters, *(f"##{letter}" for letter in letters), *words]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def save_tokenizer(tokenizer, folder):
    roles = {"eos_token": EOS_TEXT} if tokenizer.token_to_id(EOS_TEXT) is not None else {}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles).save_pretrained(folder)


def load_tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def prompt_of(length):
    """A text of exactly this many `byte_level` tokens."""
    tokenizer = byte_level()
    text = tokenizer.decode(tokenizer.encode(" ".join(SENTENCES * 3)).ids[:length])
    assert len(tokenizer.encode(text).ids) == length
    return text
