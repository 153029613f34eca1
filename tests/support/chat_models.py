"""Tiny models with a chat template."""

import json
import shutil

from transformers import PreTrainedTokenizerFast

from support.chat_templates import PUBLISHED
from support.commands import parse_lines
from support.tokenizer_families import llama3, qwen


def _deepseek():
    tokenizer = llama3()
    tokenizer.add_special_tokens(["<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"])
    return tokenizer


# Like R1's: the generation prompt opens the reasoning, and answers lose theirs.
FORGETFUL = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}<｜User｜>{{ m.content }}"
    "{% else %}<｜Assistant｜>{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<｜Assistant｜><think>\n{% endif %}"
)
BOS = "<|begin_of_text|>"
_CHATML = {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
_KINDS = {
    "llama3": (llama3, PUBLISHED["llama3_2"], {"bos_token": BOS, "eos_token": "<|eot_id|>"}),
    "qwen2_5": (qwen, PUBLISHED["qwen2_5"], _CHATML),
    "qwen3": (qwen, PUBLISHED["qwen3"], _CHATML),
    "r1": (_deepseek, FORGETFUL, {"bos_token": BOS, "eos_token": "<｜end▁of▁sentence｜>"}),
    "base": (llama3, None, {"bos_token": BOS, "eos_token": "<|end_of_text|>"}),
}


class ChatModel:
    def __init__(self, zoo, troupe, kind, folder):
        build, template, roles = _KINDS[kind]
        self.backend, self._troupe = build(), troupe
        self.folder = shutil.copytree(zoo.over(self.backend), folder)
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=self.backend, chat_template=template, **roles
        )
        self.tokenizer.save_pretrained(folder)

    def ids(self, messages, **options):
        """As transformers gives them."""
        return self.tokenizer.apply_chat_template(messages, return_dict=False, **options)

    def asking(self, messages, **options):
        return self.ids(messages, add_generation_prompt=True, **options)

    def text(self, ids):
        return self.backend.decode(ids, skip_special_tokens=False)

    def tokenize(self, rows, *keys, status=0):
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        result = self._troupe(
            "tokenize", self.folder, "--input=-", *keys, stdin=lines, status=status
        )
        return result.stderr if status else [row["ids"] for row in parse_lines(result.stdout)]


def check(troupe, scratch, model, rows, *keys, status=0):
    """The first row as `troupe check` shows it, with "stderr" added."""
    data, config = scratch / "rows.jsonl", scratch / "config.json"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"output": scratch / "run", "data.train": data, "policy.model": model}
    if "chosen" in rows[0]:
        settings["algorithm"] = "dpo"
    else:
        settings |= {"algorithm": "remax", "reward.rule": "length", "generator.max_new_tokens": 4}
    config.write_text(json.dumps(settings, default=str))
    result = troupe("check", config, "--json", *keys, status=status)
    return {**({} if status else json.loads(result.stdout)["sample"]), "stderr": result.stderr}
