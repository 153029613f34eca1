"""Runs a user's reward function as a worker. The program embeds this file, so it needs no install.

The argument is FILE:FUNCTION. Each input line holds an `id`, a `sample` as question.h describes it,
and whether `more` of its batch follow. The function's parameters tell whose convention it follows.
"""

from __future__ import annotations

import asyncio
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Sample = dict[str, Any]
Answer = dict[str, Any]

SIGNATURES = """it must have one of these forms:
  f(completions, **kwargs)                                  as in TRL
  f(data_source, solution_str, ground_truth, extra_info)    as in verl
  f(queries, prompts, labels)                               as in OpenRLHF
  f(prompt, response, label)                                or any of these, and the row's fields"""


def module_name(file: str) -> str:
    """A file with relative imports gets a name within its package."""
    folder, base = os.path.split(os.path.abspath(file))
    stem = os.path.splitext(base)[0]
    if not re.search(rb"(?m)^\s*from\s+\.", Path(file).read_bytes()):
        return "user_" + stem if stem in sys.modules else stem
    name = "user_" + stem  # The package may import the file too, and must not find it half loaded.
    while os.path.basename(folder) and os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path.insert(0, folder)
    return name


def load(target: str) -> Any:
    file, _, name = target.rpartition(":")
    if not os.path.exists(file):
        sys.exit(f"{file}: no such file")
    spec = os.path.isfile(file) and importlib.util.spec_from_file_location(
        module_name(file), file, submodule_search_locations=None
    )
    if not spec or not spec.loader:
        sys.exit(f"{file} is not a Python file")
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    sys.argv = [file]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        sys.exit(f"{file} has no function {name}; it has: {', '.join(names) or 'none'}")
    return getattr(module, name)


def plain(value: Any) -> Any:
    """Tensors and arrays as lists or numbers, and a list of one as its item."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return plain(value[0]) if isinstance(value, (list, tuple)) and len(value) == 1 else value


def number(value: Any) -> float | None:
    value = plain(value)
    if value is None:
        return None
    if not hasattr(value, "__float__"):
        raise TypeError(f"the function gave {value!r:.100} as a score")
    return float(value)


def answer(score: Any, parts: Mapping[str, Any]) -> Answer:
    numeric = {str(k): number(v) for k, v in parts.items() if hasattr(plain(v), "__float__")}
    return {"score": number(score), "scores": numeric}


def from_result(result: Any) -> Answer:
    if not isinstance(result, Mapping):
        return answer(result, {})
    if "score" in result:
        return answer(result["score"], {k: v for k, v in result.items() if k != "score"})
    return {"scores": {str(name): number(value) for name, value in result.items()}}


def one_each(results: Any, samples: list[Sample]) -> list[Any]:
    listed = list(results)
    if len(listed) != len(samples):
        raise ValueError(f"the function gave {len(listed)} scores for {len(samples)} samples")
    return listed


class Function:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        parameters = inspect.signature(function).parameters.values()
        self.takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self.names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self.wants_messages = False
        self.has_answered = False
        self.takes_batches = True
        if {"completions", "completion_ids"} & set(self.names):
            self.convention = self.trl
        elif "solution_strs" in self.names:
            self.convention = self.verl_batch
        else:
            self.takes_batches = False
            self.convention = self.convention_for_one()

    def convention_for_one(self) -> Any:
        if "solution_str" in self.names:
            return self.verl
        if "response" in self.names:
            return self.by_name
        # OpenRLHF passes by position, where a function of other things would misread the lists.
        first, second, *_ = [*self.names, "", ""]
        if first.startswith("quer") or (second == "prompts" and len(self.names) >= 3):
            return self.openrlhf
        if self.takes_any and len(self.names) < 3:
            return self.trl
        sys.exit(f"cannot tell how to call a function of ({', '.join(self.names)}); {SIGNATURES}")

    def call(self, *arguments: Any, **offered: Any) -> Any:
        taken = {k: v for k, v in offered.items() if self.takes_any or k in self.names}
        result = self.function(*arguments, **taken)
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def call_trl(self, samples: list[Sample], as_messages: bool) -> list[Answer]:
        logged: dict[str, Any] = {}
        names = {name for s in samples for name in s["row"]} - {"prompt", "completion"}
        arguments: dict[str, Any] = {n: [s["row"].get(n) for s in samples] for n in names}
        arguments.update(
            prompts=[s["messages"][:-1] if as_messages else s["prompt"] for s in samples],
            completions=[s["messages"][-1:] if as_messages else s["response"] for s in samples],
            completion_ids=[s["response_ids"] for s in samples],
            trainer_state=types.SimpleNamespace(global_step=max(samples[0]["step"] - 1, 0)),
            log_metric=lambda name, value: logged.update({name: value}),
            log_extra=lambda column, values: None,
        )
        arguments["trainer_state"].max_steps = samples[0]["steps"]
        return [answer(score, logged) for score in one_each(self.call(**arguments), samples)]

    def trl(self, samples: list[Sample]) -> list[Answer]:
        as_messages = self.wants_messages or all(s["has_messages"] for s in samples)
        try:
            answers = self.call_trl(samples, as_messages)
        except IndexError:
            if as_messages or self.has_answered or all(s["response"] for s in samples):
                raise
            # An empty reply fails before it can show that messages are wanted.
            self.trl([{**samples[0], "response": "1"}])
            return self.trl(samples)
        except (TypeError, AttributeError) as error:
            # Scripts for TRL often turn their rows into chats first, and their functions expect so.
            is_sign = re.search("string indices|'str' object has no attribute 'get'", str(error))
            if as_messages or self.has_answered or not is_sign:
                raise
            self.wants_messages = True
            answers = self.call_trl(samples, True)
        self.has_answered = True
        return answers

    def verl(self, samples: list[Sample]) -> list[Answer]:
        (s,) = samples
        result = self.call(
            data_source=s["row"].get("data_source"),
            solution_str=s["response"],
            ground_truth=s["label"],
            extra_info=s["row"].get("extra_info") or {},
        )
        return [from_result(result)]

    def verl_batch(self, samples: list[Sample]) -> list[Answer]:
        results = self.call(
            data_sources=[s["row"].get("data_source") for s in samples],
            solution_strs=[s["response"] for s in samples],
            ground_truths=[s["label"] for s in samples],
            extra_infos=[s["row"].get("extra_info") or {} for s in samples],
        )
        return [from_result(result) for result in one_each(results, samples)]

    def openrlhf(self, samples: list[Sample]) -> list[Answer]:
        (s,) = samples
        prompt = s["rendered_prompt"]
        result = self.call([prompt + s["response"]], [prompt], [s["label"]])
        if isinstance(result, Mapping):
            return [answer(result["rewards"], result.get("extra_logs") or {})]
        return [answer(result, {})]

    def by_name(self, samples: list[Sample]) -> list[Answer]:
        (s,) = samples
        own = {name: s[name] for name in ("prompt", "response", "label", "messages")}
        return [from_result(self.call(**{**s["row"], **own}))]

    def score(self, samples: list[Sample]) -> list[Answer]:
        """An exception in a batch costs only the samples that raise it alone."""
        if len(samples) == 1 or self.takes_batches:
            try:
                # A copy, as the function may change what it is given.
                return self.convention(json.loads(json.dumps(samples)))
            except Exception as error:
                if len(samples) == 1:
                    return [{"error": report(error)}]
        return [self.score([sample])[0] for sample in samples]


def report(error: Exception) -> str:
    """Logs the traceback from the user's code on, and returns its end."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    print("".join(lines), end="", file=sys.stderr)
    return ("".join(lines[:-1])[-900:] + lines[-1][:600]).rstrip().encode(errors="replace").decode()


def main() -> None:
    # The channel moves to other descriptors, out of reach of prints and of child processes.
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    function = Function(load(sys.argv[1]))
    answers.write("\n")
    batch = []
    for line in requests:
        batch.append(json.loads(line))
        if batch[-1]["more"]:
            continue
        for i, result in enumerate(function.score([request["sample"] for request in batch])):
            answers.write(json.dumps({"id": batch[i]["id"], **result}) + "\n")
        batch = []


if __name__ == "__main__":
    main()
