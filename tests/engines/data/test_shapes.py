"""Each known shape of row, as a prompt, a pair and an example."""

import json

import pytest

from support.chat_templates import PUBLISHED, assistant, system, user
from support.rows import Loader

TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}(){% endfor %}"
    "{{ eos_token if m.role == 'assistant' else '|' }}{{ '!' if m.role == 'judge' }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
HISTORY = [system("S"), user("One"), assistant("Two"), user("Three")]
ASKED = "s:S|u:One|a:Two</s>u:Three|a:"
TRANSCRIPT = "\n\nHuman: One\n\nAssistant: Two\n\nHuman: Three\n\nAssistant:"


def sharegpt(*messages):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    return [{"from": names[m["role"]], "value": m["content"]} for m in messages]


def typed(*messages):
    return [
        {**m, "content": [{"type": "text", "value": m["content"]}], "loss_weight": 1.0}
        for m in messages
    ]


YES, NO = assistant("Yes"), assistant("No")
ALPACA = {"instruction": "Three", "input": "", "system": "S", "history": [["One", "Two"]]}
PAIRS = [
    {"prompt": HISTORY, "chosen": [YES], "rejected": [NO]},
    {"chosen": [*HISTORY, YES], "rejected": [*HISTORY, NO]},
    {
        "prompt": "One",
        "chosen": [*HISTORY, YES],
        "rejected": [*HISTORY, NO],
        "messages": [*HISTORY, YES],
    },
    {"system": "S", "chosen": TRANSCRIPT + " Yes", "rejected": TRANSCRIPT + " No"},
    {"system": "S", "prompt": TRANSCRIPT, "chosen": " Yes", "rejected": " No"},
    {"system": "S", "text": [TRANSCRIPT + " No", TRANSCRIPT + " Yes"], "score": [-1, 0.5]},
    {"prompt": HISTORY, "text": '["No", "Yes"]', "score": "[0, 1]"},
    {**ALPACA, "chosen": "Yes", "rejected": "No"},
    {"conversations": sharegpt(*HISTORY), "chosen": sharegpt(YES)[0], "rejected": sharegpt(NO)[0]},
    {"input": {"messages": HISTORY}, "preferred_output": [YES], "non_preferred_output": [NO]},
    {"chosen_messages": typed(*HISTORY, YES), "rejected_messages": typed(*HISTORY, NO)},
    {"prompt": None, "messages": json.dumps(HISTORY), "chosen": "Yes", "rejected": "No"},
]
COMPLETIONS = [
    {"prompt": HISTORY, "completion": [YES]},
    {"prompt": HISTORY, "completion": "Yes"},
    {**ALPACA, "output": "Yes", "text": "The same, in a template."},
    {"messages": HISTORY, "answer": "Yes"},
]
CHATS = [
    {"messages": [*HISTORY, YES]},
    {
        "messages": [*HISTORY, {**YES, "tool_calls": None, "weight": None}],
        "problem": "P",
        "answer": 4,
    },
    {"conversations": sharegpt(*HISTORY[1:], YES), "system": "S", "tools": ""},
    {"messages": [{**HISTORY[0], "role": "developer"}, *typed(*HISTORY[1:], YES)]},
]


@pytest.fixture(scope="module")
def chat(program, tmp_path_factory):
    return Loader(program, tmp_path_factory.mktemp("chat"), TEMPLATE)


@pytest.fixture(scope="module")
def plain(program, tmp_path_factory):
    return Loader(program, tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    ("kind", "rows", "expected"),
    [
        ("prompts", PAIRS[:2] + PAIRS[3:] + COMPLETIONS + CHATS, ASKED),
        ("prompts", [{"system_prompt": "S", "text": TRANSCRIPT + " Yes"}], ASKED),
        ("pairs", PAIRS, ASKED + "[Yes</s>]{No</s>}"),
        ("examples", PAIRS + COMPLETIONS, ASKED + "[Yes</s>]"),
        ("examples", CHATS, "s:S|u:One|a:[Two</s>]u:Three|a:[Yes</s>]"),
    ],
)
def test_every_shape_of_one_exchange(chat, kind, rows, expected):
    assert chat.shown(kind, rows) == [expected] * len(rows)


def test_a_model_without_a_template(plain):
    rows = [
        {"prompt": "Price: ", "completion": 12},
        {"question": "Why?", "answer": "So."},
        {"instruction": "Add", "input": "1 2", "output": "3"},
        {"instruction": "Add", "context": "1 2", "response": "3"},
        {"chosen": TRANSCRIPT + " Yes", "rejected": TRANSCRIPT + " No"},
    ]
    prompts = ["Price: ", "Why?", "Add\n1 2", "Add\n1 2", TRANSCRIPT]
    assert plain.shown("prompts", [*rows, {"text": "A film"}]) == [*prompts, "A film"]
    replies = ["12", "\nSo.", "\n3", "\n3", " Yes"]
    expected = [f"{p}[{r}</s>]" for p, r in zip(prompts, replies, strict=True)]
    assert plain.shown("examples", rows) == expected
    assert plain.shown("examples", rows[1:2], template="Q: {question} A:") == [
        "Q: Why? A:[So.</s>]"
    ]


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("The sky is", " blue.", " black."),
        ("The sky is blue", "", " and wide"),
        ("天是", "蓝", "蓟"),
        (TRANSCRIPT, " I do", " I don't"),
        (TRANSCRIPT, " A\n\nAssistant: B", " C"),
    ],
)
def test_where_an_implicit_prompt_ends(plain, prompt, chosen, rejected):
    row = {"chosen": prompt + chosen, "rejected": prompt + rejected}
    assert plain.shown("pairs", [row]) == [f"{prompt}[{chosen}</s>]{{{rejected}</s>}}"]


def test_an_implicit_prompt_agrees_with_trl(plain):
    from trl import extract_prompt

    row = {"chosen": "The sky is blue.", "rejected": "The sky is green."}
    assert plain.rows("pairs", [row]) == plain.rows("pairs", [extract_prompt(row)])


def test_pairs_with_no_common_prompt_are_counted(chat):
    rows = [
        {"chosen": "Apple", "rejected": "Ant"},
        {"chosen": TRANSCRIPT + " A", "rejected": TRANSCRIPT.replace("Two", "2") + " B"},
        {"chosen": [user("A"), YES], "rejected": [user("B"), NO]},
        {"chosen": [YES], "rejected": [NO]},
        {"chosen": "Same", "rejected": "Same"},
        PAIRS[0],
    ]
    assert len(chat.rows("pairs", rows)) == 1
    assert "4 of 6 rows whose replies have no common prompt: lines 1, 2, 3, 4" in chat.stderr
    assert "1 of 6 rows whose replies are identical: line 5" in chat.stderr


def test_a_ranking_gives_every_pair_that_does_not_tie(plain):
    row = {"text": ["Q a", "Q b", "Q c", "Q d"], "score": [0, 2, 1, 1], "margin": "0.5"}
    pairs = [f"Q[ {a}</s>]{{ {b}</s>}}" for a, b in ["bc", "bd", "ba", "ca", "da"]]
    assert plain.shown("pairs", [row]) == pairs
    assert {pair["margin"] for pair in plain.rows("pairs", [row])} == {0.5}
    assert plain.shown("examples", [row]) == ["Q[ b</s>]"]
    assert plain.shown("prompts", [row]) == ["Q"]


def test_labels_and_other_fields_travel_with_a_prompt(chat):
    others = {
        "data_source": "gsm8k",
        "reward_model": {"ground_truth": "18", "style": "rule"},
        "extra_info": {"answer": "So 18", "index": 0},
    }
    rows = [{"prompt": HISTORY, **others}, {"question": "Q", "answer": 4}, {"prompt": "Q"}]
    read = chat.rows("prompts", rows)
    assert [row["label"] for row in read] == ["18", "4", None]
    assert [json.loads(row["extra"] or "{}") for row in read] == [others, {"answer": 4}, {}]
    shown = chat.shown("examples", rows[:1], completion="extra_info.answer")
    assert shown == [ASKED + "[So 18</s>]"]
    assert chat.rows("pairs", [{**PAIRS[0], **others}])[0]["extra"] == ""


def test_named_fields_come_before_recognized_ones(chat):
    row = {"prompt": "P", "output": "O", "a.b": "Dot", "a": {"c": ["X", "Y"], "s": [1, 2]}}
    row |= {"talk": [user("U"), YES], "text": "T", "gap": 2}
    for kind, names, expected in [
        ("prompts", {"prompt": "a.b"}, "u:Dot|a:"),
        ("prompts", {"text": "text"}, "u:T|a:"),
        ("prompts", {"messages": "talk"}, "u:U|a:"),
        ("prompts", {"template": "{a.c.1}?"}, "u:Y?|a:"),
        ("examples", {"completion": "a.c.0"}, "u:P|a:[X</s>]"),
        ("examples", {"messages": "talk"}, "u:U|a:[Yes</s>]"),
        ("examples", {"text": "a.c.0"}, "X[</s>]"),
        ("pairs", {"chosen": "a.c.0", "rejected": "text"}, "u:P|a:[X</s>]{T</s>}"),
        ("pairs", {"text": "a.c", "score": "a.s", "margin": "gap"}, "u:P|a:[Y</s>]{X</s>}"),
    ]:
        assert chat.shown(kind, [row], **names) == [expected]
    assert 'no field "a.c.2"' in chat.error("prompts", row, prompt="a.c.2")


def test_roles(chat):
    turns = [("human", "Rain?"), ("function_call", '{"name": "rain", "arguments": {}}')]
    turns += [("observation", "3"), ("judge", "Go"), ("gpt", "Yes")]
    row = {"conversations": [{"from": role, "value": text} for role, text in turns]}
    assert chat.shown("examples", [row]) == ["u:Rain?|a:[rain()</s>]t:3|j:Go|!a:[Yes</s>]"]
    for role in "assitant", "usr", "User", "":
        row = {"messages": [user("Q"), {"role": role, "content": "A"}]}
        assert f'message 2: "role" is "{role}"' in chat.error("examples", row)


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("prompts", {"a": 1, "b": 2}, '(the row has "a", "b"); name the field that holds it with'),
        ("pairs", {"prompt": "Q", "completion": "A"}, "data.fields.chosen"),
        ("pairs", {"prompt": "Q", "chosen": "A"}, "data.fields.rejected"),
        ("pairs", {"prompt": "Q", "chosen": "A", "rejected": None}, 'field "rejected" is null'),
        ("pairs", {"prompt": None, "chosen": None, "rejected": None}, 'field "chosen" is null'),
        ("pairs", {**PAIRS[0], "margin": "1,5"}, 'field "margin" must be a number'),
        ("pairs", {"text": ["a", "b"], "score": [1]}, "hold 2 and 1 items"),
        ("pairs", {"text": ["a"] * 65, "score": [1] * 65}, "expected 2 to 64 texts"),
        ("pairs", {"text": ["a", "b"], "score": [1, "NaN"]}, 'field "score", item 2'),
        ("pairs", {"text": ["a", "b"], "rating": [1, 2]}, "data.fields.score"),
        ("examples", {"prompt": "Q"}, "data.fields.completion"),
        ("examples", {"0": "Q", "1": "A"}, "data.fields.text"),
        ("examples", {"question": "Q", "answer": None}, 'field "answer" is null'),
        ("examples", {**ALPACA, "output": "A", "history": [["Q"]]}, 'field "history" must be'),
        ("examples", {"messages": [user("Q"), assistant("A", weight=0.5)]}, "must be 0 or 1"),
        ("examples", {"messages": "Hello"}, 'field "messages" is a string'),
    ],
)
def test_errors_name_line_and_field(chat, kind, row, message):
    assert "rows.jsonl:1: " in chat.error(kind, row) and message in chat.stderr


@pytest.mark.parametrize("overlong", ["keep_start", "keep_end"])
def test_a_cut_leaves_whole_characters_of_the_question(program, tmp_path, overlong):
    loader = Loader(program, tmp_path, PUBLISHED["qwen2_5"], "qwen")
    question, closing = "𝔘𝔙" * 20, "<|im_end|>\n<|im_start|>assistant\n"
    rows = [{"prompt": [*HISTORY[:3], user(question)]}, {"prompt": [system("S"), user(question)]}]
    kept = []
    for limit in range(30, 70, 3):
        shown = loader.shown("prompts", rows, max_prompt_length=limit, overlong=overlong)
        assert len(shown) == 2 or "a cut would leave no word" in loader.stderr
        for text in shown:
            assert (
                text.endswith(closing) and text[-len(closing) - 1] in question and "�" not in text
            )
        kept.append(len(shown))
    assert kept == sorted(kept) and kept[-1] == 2
    loader.rows("prompts", rows, status=2, max_prompt_length=5, overlong=overlong)
    assert "2 of 2 rows of whose last question a cut would leave no word" in loader.stderr


def test_a_cut_transcript_still_asks_for_a_reply(plain):
    row = {"prompt": "\n\nHuman: " + "word " * 50 + "\n\nAssistant:"}
    (text,) = plain.shown("prompts", [row], max_prompt_length=30, overlong="keep_start")
    assert text.startswith("\n\nHuman: word") and text.endswith("\n\nAssistant:")
