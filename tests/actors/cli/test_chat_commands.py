"""Messages in the commands and in a run."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from transformers import AutoTokenizer

from support.chat_templates import PUBLISHED, TOOLS, assistant, system, user
from support.tiny_models import editing_json

pytest_plugins = ["support.chat_fixtures"]

WHOLE = [system("Be brief."), user("One"), assistant("Two")]
GREEDY = {"temperature": 0, "max_new_tokens": 4}
GREEDY_KEYS = ["threads=1", *(f"{key}={value}" for key, value in GREEDY.items())]


@pytest.mark.parametrize("kind", ["llama3", "qwen3"])
def test_tokenize_score_and_generate_take_messages(chat_model, cli, kind):
    model = chat_model(kind)
    rows = [{"messages": WHOLE}, {"prompt": WHOLE[:2]}, {"text": "One"}]
    assert model.tokenize(rows, "template_args.enable_thinking=false") == [
        model.ids(WHOLE),
        model.asking(WHOLE[:2], enable_thinking=False),
        model.tokenizer("One").input_ids,
    ]
    by_messages, by_ids = cli.score(model.folder, [{"messages": WHOLE}, {"ids": model.ids(WHOLE)}])
    assert by_messages == by_ids
    (reply,) = cli.generate(model.folder, [WHOLE[1:2]], system="Be brief.", **GREEDY)
    assert reply["prompt_ids"] == model.asking(WHOLE[:2])
    assert reply["prompt"] == model.text(reply["prompt_ids"])


@pytest.mark.parametrize(
    ("words", "row", "named"),
    [
        ("tokenize --input=-", {"text": "a"}, "system chat_template template_args"),
        ("tokenize --input=-", {"prompt": "a"}, "chat_template template_args"),
        ("tokenize --input=-", {"prompt": [user("a")]}, ""),
        ("score --input=-", {"ids": [1, 2]}, "system chat_template template_args"),
        ("score --input=-", {"messages": WHOLE}, ""),
        ("generate --prompt=a max_new_tokens=1", None, "chat_template template_args"),
        ("generate --input=- --chat max_new_tokens=1", {"prompt": "a"}, ""),
    ],
)
def test_template_keys_that_no_row_takes_are_named(chat_model, troupe, tmp_path, words, row, named):
    command, *rest = words.split()
    file = tmp_path / "own.jinja"
    file.write_text("{{ messages[0].content }}{{ x }}")
    keys = "system=S", f"chat_template={file}", "template_args.x=1"
    result = troupe(command, chat_model("base").folder, *rest, *keys, stdin=json.dumps(row))
    assert re.findall("not used .*: (.*)", result.stderr) == named.split()


def test_where_a_template_comes_from(chat_model, troupe, editable):
    model = chat_model("base")
    folder = editable(model.folder)

    def rendered(template, row='{"messages": [{"role": "user", "content": "a"}]}', status=0):
        with editing_json(folder / "tokenizer_config.json") as settings:
            settings["chat_template"] = template
        result = troupe("tokenize", folder, "--input=-", stdin=row, status=status)
        return result.stderr if status else model.text(json.loads(result.stdout)["ids"])

    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]
    assert rendered("{{ eos_token }}") == "<|end_of_text|>"
    assert rendered(named) == "usual"
    assert rendered(named, json.dumps({"messages": WHOLE, "tools": TOOLS})) == "tools"
    assert 'named "default"' in rendered(named[:1], status=2)
    assert "chat_template:2: the tag 'do'" in rendered("\n{% do a %}", status=2)
    assert rendered("{% do a %}", '{"text": "a"}').endswith("a")
    (folder / "chat_template.jinja").write_text("file")
    assert rendered(named) == "file"


def test_chat_answers_with_the_history(chat_model, troupe, cli):
    model = chat_model("qwen2_5")

    def reply(*messages):
        return cli.generate(model.folder, [[system("S"), *messages]], **GREEDY)[0]["response"]

    first = reply(user("One"))
    second = reply(user("One"), assistant(first), user("Two\nlines"))
    lines = "One\r\n\nTwo\\\nlines\n/clear\nOne\n/exit\nNever\n"
    result = troupe("chat", model.folder, "system=S", *GREEDY_KEYS, stdin=lines)
    assert result.stdout == f"{first}\n{second}\n{first}\n"
    alone = troupe("generate", model.folder, "--chat", "--prompt=One", "system=S", *GREEDY_KEYS)
    assert alone.stdout == f"{first}\n"

    room = len(model.asking([system("S"), user("One")]))
    keys = ["system=S", f"cache_tokens={room + 8}", *GREEDY_KEYS]
    result = troupe("chat", model.folder, *keys, stdin="One\nOne\n")
    assert (
        result.stdout == f"{first}\n{first}\n" and "oldest 1 exchange was dropped" in result.stderr
    )
    assert "shorten it" in troupe("chat", model.folder, *keys, stdin="One " * 99, status=2).stderr


def test_at_a_terminal_a_refused_message_does_not_end_the_chat(chat_model, troupe, program):
    folder = chat_model("base").folder
    piped = troupe("chat", folder, *GREEDY_KEYS, stdin="One\nTwo\n")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"One\n" + b"1 " * 600 + b"\nTwo\n/exit\n")
    command = [program, "chat", folder, *GREEDY_KEYS]
    typed = subprocess.run(
        command, stdin=terminal, capture_output=True, encoding="utf-8", timeout=60, check=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert typed.stdout == piped.stdout and "shorten it" in typed.stderr


def train(cli, model, reward, status=0):
    settings = {"algorithm": "remax", "policy.model": model.folder, "batch_size": 2, "steps": 1}
    settings |= {"generator.max_new_tokens": 4, "data.system": "Be brief.", **reward}
    return cli.train([{"prompt": "One"}, {"prompt": [user("One")]}], settings, status=status)


@pytest.mark.parametrize("template", [None, "phi3"])
def test_a_reward_model_of_another_tokenizer_gets_the_conversation(
    chat_model, zoo, cli, editable, template
):
    model, reward = chat_model("qwen2_5"), editable(zoo.classifier("llama"))
    if template:
        (reward / "chat_template.jinja").write_text(PUBLISHED[template])
    run = train(cli, model, {"reward.model": reward})
    assert len(run.samples) == 2
    for drawn in run.samples:
        assert drawn["prompt_ids"] == model.asking(WHOLE[:2])
        messages = [*WHOLE[:2], assistant(drawn["response"])]
        joined = "\n\n".join(message["content"] for message in messages)
        (scored,) = cli.score(reward, [{"messages": messages} if template else {"text": joined}])
        assert drawn["reward"] == pytest.approx(scored["logits"][0], abs=1e-6)


def test_a_reward_template_that_refuses_the_rows_stops_the_run_early(
    chat_model, zoo, cli, editable
):
    reward = editable(zoo.classifier("llama"))
    (reward / "chat_template.jinja").write_text(PUBLISHED["gemma"])
    run = train(cli, chat_model("qwen2_5"), {"reward.model": reward}, status=2)
    assert "System role not supported" in run.stderr and not (run.folder / "metrics.jsonl").exists()


def test_sampled_ids_are_trained_as_drawn_and_a_rule_sees_no_special_token(
    chat_model, zoo, cli, tmp_path
):
    model = chat_model("qwen2_5")
    script = model.tokenizer.convert_tokens_to_ids(["h", "e", "<|im_end|>"])
    assert model.tokenizer("he").input_ids != script[:2]
    folder = shutil.copytree(zoo.reciting(model.backend, script), tmp_path / "reciting")
    model.tokenizer.save_pretrained(folder)
    run = train(cli, model, {"policy.model": folder, "reward.rule": "length"})
    assert [(s["response_ids"], s["response"], s["reward"]) for s in run.samples] == [
        (script, "he", 2)
    ] * 2
    assert run.series("train/length") == [3]
    assert (run.folder / "model" / "chat_template.jinja").read_text() == PUBLISHED["qwen2_5"]


@pytest.mark.parametrize("from_file", [False, True])
def test_a_saved_model_keeps_the_template_that_it_was_trained_with(
    chat_model, cli, tmp_path, from_file
):
    file = tmp_path / "own.jinja"
    file.write_text(PUBLISHED["llama3"])
    keys = {"data.chat_template": file} if from_file else {"data.chat": True}
    run = train(cli, chat_model("base"), {"reward.rule": "length", **keys})
    saved = AutoTokenizer.from_pretrained(run.folder / "model")
    ids = saved.apply_chat_template(WHOLE[:2], add_generation_prompt=True, return_dict=False)
    assert ids == run.samples[0]["prompt_ids"]


def test_a_run_folder_that_holds_the_template_is_not_moved_aside(chat_model, cli, troupe):
    run = train(cli, chat_model("qwen2_5"), {"reward.rule": "length"})
    file = run.folder / "model" / "chat_template.jinja"
    keys = f"data.chat_template={file}", "resume=never"
    assert str(file) in troupe("run", run.folder / "config.yaml", *keys, status=2).stderr
    assert file.exists()
