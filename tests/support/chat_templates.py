"""Published chat templates, which trl installs, and conversations to put through them."""

import importlib.util
import json
import subprocess
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

_FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
PUBLISHED = {path.stem: path.read_text(encoding="utf-8") for path in _FOLDER.glob("*.jinja")}


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


_PARAMETERS = {
    "city": {"type": "string", "description": "Where <é>", "enum": ["Oslo", "Köln"]},
    "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
    "margin": {"type": "number", "description": "How close", "default": 0.5},
}
_SCHEMA = {"type": "object", "properties": _PARAMETERS, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "rain", "description": "It's", "parameters": _SCHEMA}}
]
_ARGUMENTS = {"city": 'Kö"ln', "days": [1, 2], "margin": 1e-7, "exact": True, "unit": None}
_CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "rain", "arguments": _ARGUMENTS},
}
CONVERSATIONS = [
    [user("Hello")],
    [system(" Be brief.\n"), user("\n真的吗? {{ 1 }} 🙂\u2003")],
    [user("One"), assistant(" Two\n"), user(""), assistant("Four")],
    [user("Why?"), assistant("<think>\nHm.\n</think>\n\nSo."), user("And?")],
    [user("Why?"), assistant("So.", reasoning_content="Hm.", thinking="Hm.")],
    [user([{"type": "text", "text": "In "}, {"type": "text", "text": "parts"}])],
    [user("Twice"), user("over")],
    [
        user("Rain?"),
        assistant("", tool_calls=[_CALL]),
        {"role": "tool", "name": "rain", "tool_call_id": "abcdefghi", "content": "3 mm"},
        assistant("A little."),
    ],
]
SETTINGS = [
    {"add_generation_prompt": False, "tools": None},
    {"add_generation_prompt": True, "tools": None, "enable_thinking": False},
    {"add_generation_prompt": True, "tools": TOOLS},
]


def rendered_by_transformers(template, variables):
    """The text, or None if it is refused."""
    others = {key: value for key, value in variables.items() if key != "messages"}
    try:
        return render_jinja_template([variables["messages"]], chat_template=template, **others)[0][
            0
        ]
    except Exception:  # A template can raise whatever Python can.
        return None


def rendered_by_troupe(program, cases):
    """For each (template, variables), {"text": ...} or {"error": ...}; see test_jinja.c."""
    rows = "".join(json.dumps({"template": t, "variables": v}) + "\n" for t, v in cases)
    command = [program.parent / "tests" / "engines_text_jinja_jinja", "render"]
    output = subprocess.run(command, input=rows.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(row) for row in output.splitlines()]


def chat_cases(template):
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}
    return [(template, {"messages": c, **tokens, **s}) for c in CONVERSATIONS for s in SETTINGS]
