"""Which tokens SFT trains, against transformers' masks and TRL's tokenization."""

import random

import pytest

from support.chat_templates import CONVERSATIONS, PUBLISHED, assistant, system, user
from support.real_data import needs_data
from support.rows import Loader, data_templates, ids_and_mask

WORDS = ["the", "Film", "12", "é", "真的", "🙂", "a\nb", "end.", "User:", "assistant", "{{ x }}"]
TOOL_USE = [*CONVERSATIONS[-1], user("Thanks"), assistant("Welcome.")]


def conversations(seed, n=12, with_system=True):
    rng = random.Random(seed)

    def words():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 5)))

    return [
        [system(words())] * (with_system and rng.random() < 0.5)
        + [turn(words()) for _ in range(rng.randint(1, 4)) for turn in (user, assistant)]
        for _ in range(n)
    ]


def examples(loader, chats, **options):
    rows = loader.rows("examples", [{"messages": chat} for chat in chats], **options)
    return zip(chats, rows, strict=True)


@pytest.mark.parametrize(
    ("name", "tagged", "end"),
    [
        ("qwen2_5", "qwen2_5_training", "<|im_end|>"),
        ("qwen3_training", "qwen3_training", "<|im_end|>"),
        ("qwen3_instruct_2507", "qwen3_instruct_2507_training", "<|im_end|>"),
        ("llama3", "llama3_training", "<|eot_id|>"),
        ("gemma", "gemma_training", "<end_of_turn>"),
        ("gemma3", "gemma3_training", "<end_of_turn>"),
        ("phi3_5", "phi3_5_training", "<|end|>"),
    ],
)
def test_masks_agree_with_transformers(program, tmp_path, name, tagged, end):
    """Troupe gets the template without generation tags, where one writes the same text."""
    loader = Loader(program, tmp_path, PUBLISHED[name], "qwen")
    chats = conversations(name, with_system=name != "gemma") + [TOOL_USE] * ("qwen" in name)
    end_id = loader.tokenizer.convert_tokens_to_ids(end)
    for chat, row in examples(loader, chats):
        theirs = loader.tokenizer.apply_chat_template(
            chat, chat_template=PUBLISHED[tagged], return_assistant_tokens_mask=True
        )
        ids, mask = theirs["input_ids"], theirs["assistant_masks"]
        # A model never generates the newline after the end of its turn, or that of its header.
        ends_header = [name == "qwen2_5" and not m for m in [0, *mask]]
        mask = [m * (ids[i - 1] != end_id and not ends_header[i]) for i, m in enumerate(mask)]
        n = len(ids) - ids[::-1].index(end_id)
        assert ids_and_mask(row) == (ids[:n], mask[:n]), loader.parts(row)


@needs_data
@pytest.mark.parametrize("family", ["qwen", "llama2-legacy"])
@pytest.mark.parametrize("name", sorted(data_templates()))
def test_real_templates_train_each_answer_and_its_end(program, tmp_path, name, family):
    loader = Loader(program, tmp_path, data_templates()[name], family)
    ends = {"gem": "<end_of_turn>", "lla": "<|eot_id|>", "mis": "</s>", "qwe": "<|im_end|>"}
    for chat, row in examples(loader, conversations(name, with_system="gemma" not in name)):
        answers = [m["content"] + ends[name[:3]] for m in chat if m["role"] == "assistant"]
        if "qwen3" in name:
            answers[-1] = "<think>\n\n</think>\n\n" + answers[-1]
        trained = [text for is_trained, text in loader.parts(row) if is_trained]
        # A token that spans the boundary is the answer's, with any white space in it.
        assert [text if family == "qwen" else text.lstrip() for text in trained] == answers
        # Mistral's template writes the system prompt only while the user has the last word.
        asking = loader.tokenizer.apply_chat_template(
            chat[:-1], add_generation_prompt=True, return_dict=False
        )
        assert loader.text(ids_and_mask(row)[0]).startswith(loader.text(asking))


def test_plain_rows_agree_with_trl(program, tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    loader = Loader(program, tmp_path, PUBLISHED["llama3_2"], "llama3", eos="<|eot_id|>")
    plain = Loader(program, tmp_path / "plain", family="llama3")
    settings = SFTConfig(str(tmp_path), use_cpu=True, bf16=False, report_to="none")
    history = [user("One"), assistant("Two"), user("Three?")]
    for reader, row in [
        (loader, {"prompt": history, "completion": [assistant("Four.")]}),
        (loader, {"text": "A whole text."}),
        (plain, {"prompt": "The sky is", "completion": " blue."}),
    ]:
        trainer = SFTTrainer.__new__(SFTTrainer)
        trainer._is_vlm, trainer._tokenizer, trainer.chat_template = False, reader.tokenizer, None
        trainer.completion_only_loss = "prompt" in row
        data = Dataset.from_list([row])
        (theirs,) = trainer._prepare_dataset(data, reader.tokenizer, settings, False, None, "a")
        ids, mask = ids_and_mask(reader.rows("examples", [row])[0])
        assert ids == theirs["input_ids"]
        expected = theirs.get("completion_mask") or [
            label != -100 for label in theirs.get("labels", ids)
        ]
        assert mask[1:] == expected[1:]


def test_reasoning_calls_and_weights(program, tmp_path):
    loader = Loader(program, tmp_path, PUBLISHED["qwen3"], "qwen")
    thought = "<think>\nHm\n</think>\n\n"
    chats = [
        [user("1"), assistant(thought + "2"), user("3"), assistant(thought + "4"), user("5")],
        [user("1"), assistant("2", weight=0), user("3"), assistant("4", weight=1)],
        [user("1"), assistant("2"), user("3"), assistant("4", weight=0)],
        CONVERSATIONS[-1],
    ]
    trained = [[t for m, t in loader.parts(row) if m] for _, row in examples(loader, chats)]
    empty = "<think>\n\n</think>\n\n"
    assert trained[:3] == [
        ["2<|im_end|>", f"{thought}4<|im_end|>"],
        [f"{empty}4<|im_end|>"],
        [f"{empty}2<|im_end|>"],
    ]
    assert trained[3][0].startswith("<tool_call>") and trained[3][0].endswith("call><|im_end|>")
    assert trained[3][1:] == [f"{empty}A little.<|im_end|>"]


def test_the_plain_template(program, tmp_path):
    chat = [user("1"), assistant("2"), user("3"), assistant("Four")]
    assert Loader(program, tmp_path).shown("examples", [{"messages": chat}]) == [
        "User: 1\n\nAssistant:[ 2</s>]\n\nUser: 3\n\nAssistant:[ Four</s>]"
    ]


def test_rows_with_nothing_to_train_are_counted(program, tmp_path):
    loader = Loader(program, tmp_path)
    rows = [
        {"messages": [user("1")]},
        {"messages": [user("1"), assistant("2", weight=0)]},
        {"messages": [user("1"), assistant(" ")]},
        {"prompt": "1", "completion": ""},
        {"text": "\n"},
        {"prompt": "1", "completion": "2", "label": False},
        {"messages": [user("1"), assistant("2")], "label": "False"},
        {"prompt": "1", "completion": "2", "label": True},
    ]
    assert loader.shown("examples", rows) == ["1[2</s>]"]
    assert "5 of 8 rows with nothing to train: lines 1, 2, 3, 4, 5" in loader.stderr
    assert "2 of 8 rows whose label is false: lines 6, 7" in loader.stderr


@pytest.mark.parametrize("family", ["gpt2", "llama3"])
@pytest.mark.parametrize("max_length", [2, 3, 7, 16])
def test_windows_train_every_token_once(program, tmp_path, family, max_length):
    loader, text = Loader(program, tmp_path, family=family), " ".join(WORDS)
    ids = loader.tokenizer(text + "</s>")["input_ids"]
    rows = loader.rows("examples", [{"text": text}], max_length=max_length)
    assert [id_ for row in rows for id_ in row["chosen"]] == ids[1:]
    assert {len(ids_and_mask(row)[0]) for row in rows[:-1]} == {max_length}
    assert [row["prompt"][-1] for row in rows] == [ids[0], *(r["chosen"][-1] for r in rows[:-1])]
    assert family == "gpt2" or max_length == 2 or {row["prompt"][0] for row in rows} == {ids[0]}
    assert "split the text of 1 of 1 rows" in loader.stderr


@pytest.mark.parametrize("overlong", ["keep_start", "keep_end"])
def test_cut_conversations_fit_and_end_in_a_trained_token(program, tmp_path, overlong):
    loader = Loader(program, tmp_path, PUBLISHED["llama3"], "llama3")
    chats = conversations(0, 40, with_system=False)
    whole = [row for _, row in examples(loader, chats)]
    cut = [row for _, row in examples(loader, chats, max_length=60, overlong=overlong)]
    assert "cut a reply of" in loader.stderr
    for before, after in zip(whole, cut, strict=True):
        (ids, mask), n = ids_and_mask(after), len(after["chosen"])
        assert len(ids) == len(mask) <= 60 and mask[-1]
        assert after["chosen"] == before["chosen"][:n] and after["trained"] == before["trained"][:n]
