"""Compares the program's tokenizer with one from `tokenizers`."""

import json
import random
import subprocess

from support.tokenizer_texts import EDGE_CASES, random_texts

TEXTS = EDGE_CASES + random_texts(random.Random(1), 1000)


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class TokenizerChecks:
    def __init__(self, troupe, program, scratch):
        self.troupe = troupe
        self.test_program = program.parent / "tests" / "engines_text_tokenizer"
        self.input = scratch / "texts.jsonl"

    def tokenize(self, folder, texts, status=0):
        self.input.write_text(json_lines({"text": text} for text in texts))
        return self.troupe("tokenize", folder, "--input", self.input, status=status)

    def ids(self, folder, texts):
        return [json.loads(row)["ids"] for row in self.tokenize(folder, texts).stdout.splitlines()]

    def refusal(self, folder):
        return self.tokenize(folder, ["some text"], status=2).stderr

    def ask(self, folder, requests):
        """Reaches the functions that no command prints; see test_tokenizer.c."""
        command, rows = [self.test_program, folder], json_lines(requests).encode()
        output = subprocess.run(command, input=rows, stdout=subprocess.PIPE, check=True).stdout
        return [json.loads(row) for row in output.splitlines()]

    def assert_same_ids(self, folder, reference, texts=TEXTS):
        expected = reference.encode_batch_fast(texts)
        for text, ids, encoding in zip(texts, self.ids(folder, texts), expected, strict=True):
            assert ids == encoding.ids, ascii(text)

    def assert_same_decoding(self, folder, reference):
        """A reply decodes to what it adds to its prompt, whether real text or arbitrary ids."""
        rng, size = random.Random(2), reference.get_vocab_size()
        replies = [encoding.ids for encoding in reference.encode_batch_fast(TEXTS[:300])]
        replies += [rng.choices(range(n), k=8) for n in (300, size + 20) for _ in range(200)]
        added = reference.get_added_tokens_decoder()
        special = {id for id, token in added.items() if token.special}
        prompt = [reference.token_to_id("a")]
        answers = self.ask(folder, [{"ids": ids} for ids in replies])
        for ids, answer in zip(replies, answers, strict=True):
            # `tokenizers` fails to skip a special token that its normalizer changes.
            visible = [id for id in ids if id not in special]
            assert "a" + answer["text"] == reference.decode(prompt + visible), ids
