"""Rows that become conversations, against transformers and TRL."""

import json
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

from support.chat_models import BOS
from support.chat_templates import assistant, system, user

pytest_plugins = ["support.chat_fixtures"]

HISTORY = [user("One"), assistant("Two"), user("Three?")]


def pair(prompt, chosen="Yes.", rejected="No."):
    return {"prompt": prompt, "chosen": [assistant(chosen)], "rejected": [assistant(rejected)]}


def ids_of(shown):
    return [shown[part] for part in ("prompt_ids", "chosen_ids", "rejected_ids")]


@pytest.mark.parametrize("chat", ["auto", "false"])
@pytest.mark.parametrize("prompt", ["Hello", BOS + "Hello", [user("Hello")]])
def test_llama_3_gets_one_bos(chat_model, sample, chat, prompt):
    model = chat_model("llama3")
    for keys in [], ["data.system=Be brief."]:
        ids = sample(model, {"prompt": prompt}, f"data.chat={chat}", *keys)["prompt_ids"]
        assert ids[0] == model.tokenizer.bos_token_id and ids.count(ids[0]) == 1
        assert ("Be brief." in model.text(ids)) == bool(keys)
        assert ("<|eot_id|>" in model.text(ids)) == (chat == "auto" or isinstance(prompt, list))


def test_qwen_gets_no_bos_and_a_rendered_prompt_no_second_template(chat_model, sample):
    model = chat_model("qwen2_5")
    expected = model.asking([user("Hello")])
    assert sample(model, {"prompt": "Hello"})["prompt_ids"] == expected
    shown = sample(model, {"prompt": model.text(expected)})
    assert shown["prompt_ids"] == expected and "already has chat markup" in shown["stderr"]
    assert (
        model.text(sample(model, {"prompt": "Hello"}, "data.chat=false")["prompt_ids"]) == "Hello"
    )


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": HISTORY},
        {"messages": HISTORY},
        {"messages": [*HISTORY, assistant("Four")]},
        {"prompt": "\n\nHuman: One\n\nAssistant: Two\n\nHuman: Three?\n\nAssistant:"},
        {"prompt": [*HISTORY[:2], user([{"type": "text", "text": t} for t in ("Thr", "ee?")])]},
    ],
)
def test_forms_of_one_prompt(chat_model, sample, row):
    model = chat_model("qwen3")
    shown = sample(model, row, "data.system=Be brief.")
    expected = model.asking([system("Be brief."), *HISTORY])
    assert shown["prompt_ids"] == expected
    assert shown["text"] == model.text(expected) + "[[up to 4 generated tokens]]"


def test_a_row_keeps_its_own_system_prompt_tools_and_unfinished_answer(chat_model, sample):
    model, messages = chat_model("qwen3"), [system("Own"), user("Hi"), assistant("Well,")]
    tools = [{"name": "rain"}]
    shown = sample(model, {"prompt": messages, "tools": json.dumps(tools)}, "data.system=Other")
    assert shown["prompt_ids"] == model.ids(messages, tools=tools, continue_final_message=True)


def test_a_prompt_template_leaves_the_rows_text_alone(chat_model, sample):
    model, row = chat_model("qwen2_5"), {"question": "{n} {{ 1 }} {%", "n": 0.1}
    key = r"data.prompt_template='{question} {n} \boxed{} {{n}}'"
    expected = r"{n} {{ 1 }} {% 0.1 \boxed{} {n}"
    assert sample(model, row, key)["prompt_ids"] == model.asking([user(expected)])
    assert model.text(sample(model, row, key, "data.chat=false")["prompt_ids"]) == expected
    assert 'rows.jsonl:1: no field "question"' in sample(model, {"n": 1}, key, status=2)["stderr"]
    assert "names no field" in sample(model, row, "data.prompt_template=Hi", status=2)["stderr"]


def test_the_plain_template_and_a_file(chat_model, sample, tmp_path):
    model = chat_model("base")
    assert sample(model, {"prompt": "Hi"})["text"].startswith("Hi[[")
    shown = sample(model, {"prompt": "Hi", "chosen": "A", "rejected": "B"}, "data.chat=true")
    assert shown["text"] == f"{BOS}User: Hi\n\nAssistant:[[ A<|end_of_text|>]]"
    assert "the plain one" in sample(model, {"prompt": HISTORY})["stderr"]
    file = tmp_path / "own.jinja"
    file.write_bytes(b"\xef\xbb\xbf{{ messages[0].content }}\r\n{{ [a, b, c] }}<|eot_id|>\r\n")
    keys = f"data.chat_template={file}", "data.template_args={a: no, b: '1', c: {d: [1, 2.0]}}"
    row = {"prompt": "Hi", "chat_template_kwargs": {"a": None}}
    assert sample(model, {"prompt": "Hi"}, *keys)["text"].startswith(
        "Hi\n[False, '1', {'d': [1, 2.0]}]<|eot_id|>[["
    )
    assert "[None, '1'" in sample(model, row, *keys)["text"]
    file.write_text("\n{% include 'other' %}")
    assert "own.jinja:2: the tag 'include'" in sample(model, row, *keys, status=2)["stderr"]


@pytest.mark.parametrize("overlong", ["keep_start", "keep_end"])
def test_a_cut_prompt_still_asks_for_a_reply(chat_model, sample, overlong):
    model, keys = chat_model("qwen3"), ["data.max_prompt_length=30", f"data.overlong={overlong}"]
    ids = sample(model, {"prompt": "many words " * 50}, *keys)["prompt_ids"]
    assert len(ids) == 30 and model.text(ids).endswith("<|im_end|>\n<|im_start|>assistant\n")


def test_a_cut_prompt_keeps_the_reply_that_it_began(chat_model, sample):
    model, keys = chat_model("qwen3"), ["data.max_prompt_length=60", "data.overlong=keep_start"]
    row = {"prompt": [user("many words " * 50), assistant("Let me think.")]}
    whole = model.text(model.ids(row["prompt"], continue_final_message=True))
    ids = sample(model, row, *keys)["prompt_ids"]
    assert len(ids) == 60 and model.text(ids).startswith("<|im_start|>user\nmany")
    assert model.text(ids).endswith(whole[whole.index("<|im_end|>") :])


def test_a_rendered_pair_ends_its_turn_once(chat_model, sample):
    model = chat_model("qwen2_5")
    prompt = model.text(model.asking([user("Hi")]))
    row = {"prompt": prompt, "chosen": "<|im_start|>Yes.<|im_end|>\n", "rejected": "No.\n"}
    shown = sample(model, row)
    assert model.text(shown["chosen_ids"]) == "<|im_start|>Yes.<|im_end|>"
    assert model.text(shown["rejected_ids"]) == "No.\n<|im_end|>"
    assert shown["text"].endswith("[[<|im_start|>Yes.<EOS>]]")


def test_a_field_that_is_nearly_written_does_not_pass_as_text(chat_model, sample):
    model, row = chat_model("base"), {"q": "Q", "n": 1, "my field": "F"}
    for near in "{ q }", "{n:.2f}", "{my field}":
        key = f"data.prompt_template='{{q}} {near}'"
        assert f"prompt_template has {near}" in sample(model, row, key, status=2)["stderr"]
    shown = sample(model, row, "data.prompt_template='{q} {n: 4} {a b} {{ q }} { } {'")
    assert shown["text"].startswith("Q {n: 4} {a b} { q } { } {[[")


def test_settings_that_nothing_reads_get_a_warning(chat_model, sample):
    keys = "data.template_args={enable_thinking: no, thinkin_mode: no}", "data.fields.prompt=q"
    said = sample(chat_model("qwen3"), {"q": "Q"}, "data.prompt_template='{q}'", *keys)["stderr"]
    assert "thinkin_mode is not used" in said and "enable_thinking" not in said
    assert "data.fields.prompt is not used" in said


def test_a_template_that_runs_away_is_not_tried_on_every_row(chat_model, sample, tmp_path):
    file = tmp_path / "own.jinja"
    file.write_text("{% for i in range(999) %}{% set a = messages * 9999 %}{% endfor %}")
    keys = f"data.chat_template={file}", "data.on_invalid=skip"
    said = sample(chat_model("base"), [{"prompt": "Hi"}] * 3, *keys, status=2)["stderr"]
    assert "more than the limit" in said and "skipped" not in said


def test_forms_of_one_pair(chat_model, sample):
    model = chat_model("qwen2_5")
    for history in [user("Three?")], HISTORY:
        whole = {"chosen": [*history, assistant("Yes.")], "rejected": [*history, assistant("No.")]}
        rows = [pair(history), whole, {"prompt": "Three?", **whole}, {"prompt": history, **whole}]
        rows += [{"prompt": history, "chosen": "Yes.", "rejected": "No."}]
        if len(history) == 1:
            rows += [{"prompt": "Three?", "chosen": "Yes.", "rejected": "No."}, pair("Three?")]
        for row in rows:
            shown = sample(model, row)
            assert shown["text"] == model.text(model.asking(history)) + "[[Yes.<|im_end|>]]", row
            assert model.text(shown["rejected_ids"]) == "No.<|im_end|>"


@pytest.mark.parametrize("kind", ["llama3", "qwen2_5", "qwen3"])
@pytest.mark.parametrize(
    "chosen", ["\n\nYes", " Yes ", "", "No. Yes.", "<think>\nHm\n</think>\nYes"]
)
def test_no_character_is_lost_or_doubled_at_the_boundary(chat_model, sample, kind, chosen):
    model = chat_model(kind)
    prompt, *replies = ids_of(sample(model, pair(HISTORY, chosen)))
    assert prompt == model.asking(HISTORY)[: len(prompt)]
    assert len(prompt) >= len(model.asking(HISTORY)) - 1
    for reply, answer in zip(replies, [chosen, "No."], strict=True):
        whole = model.ids([*HISTORY, assistant(answer)])
        assert prompt + reply == (whole if kind == "llama3" else whole[:-1])


def test_pairs_agree_with_trl(chat_model, sample, tmp_path):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    model = chat_model("llama3")
    implicit = {"chosen": [*HISTORY, assistant("Yes.")], "rejected": [*HISTORY, assistant("No.")]}
    settings = DPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to="none")
    trainer = DPOTrainer.__new__(DPOTrainer)
    trainer._is_vlm, trainer._tokenizer = False, model.tokenizer
    for row in pair([system("Be brief."), *HISTORY]), implicit:
        theirs = trainer._prepare_dataset(Dataset.from_list([row]), model.tokenizer, settings, "a")
        assert ids_of(sample(model, row)) == ids_of(theirs[0])


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_reasoning_survives_a_template_that_deletes_it(chat_model, sample, opening):
    model = chat_model("r1")
    answers = [f"{opening}{thought}</think>Same" for thought in ("Right", "Wrong")]
    assert len({tuple(model.ids([user("Q"), assistant(answer)])) for answer in answers}) == 1
    prompt, *replies = map(model.text, ids_of(sample(model, pair([user("Q")], *answers))))
    assert prompt == f"{BOS}<｜User｜>Q<｜Assistant｜><think>\n"
    assert replies == [f"{t}</think>Same<｜end▁of▁sentence｜>" for t in ("Right", "Wrong")]


def test_a_template_that_moves_the_system_prompt_trains_only_the_answer(
    chat_model, sample, tmp_path
):
    file = tmp_path / "moving.jinja"
    file.write_text(
        "{% for m in messages[1:] %}{% if m.role == 'user' %}["
        "{{ messages[0].content if loop.last }}"
        "{{ m.content }}]{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    shown = sample(chat_model("base"), pair([system("S"), user("Q")]), f"data.chat_template={file}")
    assert shown["text"] == "[SQ][[ Yes.<|end_of_text|>]]"


def test_a_difference_that_the_template_erases_is_reported(chat_model, sample):
    shown = sample(chat_model("llama3"), [pair(HISTORY), pair(HISTORY, "Yes", "Yes\n")])
    assert "1 of 2 rows whose replies the chat template makes identical: line 2" in shown["stderr"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chosen": [assistant(None)]}, 'field "chosen", message 1: "content" is null'),
        (
            {"prompt": [user([{"type": "image"}])]},
            'field "prompt", message 1: "content" has a part',
        ),
        ({"prompt": ["Hello"]}, 'field "prompt", message 1: expected an object'),
        ({"prompt": [{**user("Hi"), "role": "User"}]}, 'field "prompt", message 1: "role" is'),
        ({"rejected": []}, 'field "rejected" is empty'),
        ({"rejected": [user("Hm")]}, 'field "rejected" must end with a message of the assistant'),
        ({"tools": "{"}, 'field "tools" must be a list'),
    ],
)
def test_a_bad_row_is_named_or_skipped(chat_model, sample, change, message):
    model, rows = chat_model("qwen3"), [pair(HISTORY), {**pair(HISTORY), **change}]
    assert f"rows.jsonl:2: {message}" in sample(model, rows, status=2)["stderr"]
    assert "skipped 1 of 2" in sample(model, rows, "data.on_invalid=skip")["stderr"]


@pytest.mark.real_models
def test_smollm2_trains_its_eos_although_it_is_the_pad_token(sample):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    shown = sample(SimpleNamespace(folder=name), pair(HISTORY, "a b"))
    assert shown["prompt_ids"] == tokenizer.apply_chat_template(
        HISTORY, add_generation_prompt=True, return_dict=False
    )
    assert shown["chosen_ids"] == tokenizer.convert_tokens_to_ids(["a", "Ġb", "<|im_end|>"])
