"""Texts that tokenizers tend to get wrong."""

import unicodedata

PROSE = (
    "Price: 12 apples cost $12, and that's what they'll pay. Hello world! The model learns to "
    "answer questions about the weather in 2024; it doesn't know what you've asked before.\n\n"
    "    def reward(reply):\n        return len(reply) / 100  # naïve café, 日本語\n"
)

SPECIALS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|eot_id|>", "<s>"),
    *("</s>", "<unk>", "<mask>", "<think>", "</think>", "[CLS]", "[SEP]", "[MASK]", "<0x41>"),
]

EDGE_CASES = [
    *("", " ", "  ", "\n", "\t", "\0", "a\0b", " a", "a ", "  a  b  ", "▁", "▁a ▁b", "##ing"),
    *("Price: ", "Price: 12", "Price: $12", "1234567890" * 7, "3.14159 1,000,000 ²³ ½ Ⅷ ٣٤"),
    *("one\r\ntwo\r\n\r\nthree\r", "a\n\n\nb \n \n c", "a\u00a0b\u2003c\u3000d\x85e\u180ef\x1c"),
    *(
        "日本語のテキスト、中文。한국어",
        "👩‍👩‍👧‍👦 🇫🇷 👍🏽 🦙🦙 ❤️",
        "\ufeffmark\ufffd\u200b\u00ad\ue000",
    ),
    *("e\u0301 é a\u0323\u0307 a\u0307\u0323 \u0301", "\u1112\u1161\u11ab 하\u11a7 \u212b ﬁ ｶﾞ"),
    *("İstanbul ΟΔΟΣ ẞ ǅ Straße", "I'M he'S we'Re 'ſ it's'll", "a" * 100, "a" * 101, "Ⓐb_c‿d"),
    *(form.format(name) for name in SPECIALS for form in ("{}", "a {} b", "a{0}{0}b", " {}\n c")),
]

# Classes of characters newer than this depend on each library's version of Unicode.
OLD_UNICODE = unicodedata.ucd_3_2_0
STABLE_CHARACTERS = [
    character
    for character in map(chr, range(0x20100))
    if OLD_UNICODE.category(character) == unicodedata.category(character) not in ("Cn", "Cs")
]
FRAGMENTS = [*PROSE.split(), *SPECIALS, *"     \n\n\r\t'.▁_09", "'s", "\u0301", "\u0323", "🦙"]


def random_part(rng):
    if rng.random() < 0.75:
        return rng.choice(FRAGMENTS)
    start = rng.randrange(rng.choice([128, 1000, 8000, len(STABLE_CHARACTERS)]))
    return "".join(rng.choices(STABLE_CHARACTERS[start : start + 40], k=rng.randint(1, 4)))


def random_texts(rng, n):
    return ["".join(random_part(rng) for _ in range(rng.randint(1, 20))) for _ in range(n)]
