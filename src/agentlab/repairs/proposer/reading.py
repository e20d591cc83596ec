"""The candidates in a repair model's reply, which seldom has just the shape that was asked for."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, TypeAdapter, ValidationError

from agentlab.contracts.canonical import parse_json
from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.events import ModelReplied
from agentlab.contracts.models import Model, explain

_CONTENT = ("content", "newContent", "new_content", "code", "source", "text")
_RATIONALE = ("rationale", "reason", "explanation")
_OPENING = re.compile(r'\{\s*"|\[\s*\{')
_FENCED = re.compile(r"^(`{3,})[\w+-]*[ \t]*\r?\n(.*?)^\1[ \t]*\r?$", re.MULTILINE | re.DOTALL)
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


class Idea(Model):
    model_config = ConfigDict(extra="ignore")

    rationale: str = Field(default="", validation_alias=AliasChoices(*_RATIONALE))
    content: str = Field(default="", validation_alias=AliasChoices(*_CONTENT))


def read_ideas(reply: ModelReplied) -> list[Idea]:
    """Reading generously is safe, since whatever is found is screened and then validated."""
    text = _THINKING.sub("", reply.text)
    in_calls = [found for call in reply.tool_calls for found in _lists(call.arguments)]
    try:
        if found := in_calls or list(_lists(text)):
            return TypeAdapter(list[Idea]).validate_python([e for each in found for e in each])
        if reply.finish_reason == "length":
            reason = "it was cut off"
        elif files := list(_fenced_files(text)):
            return files
        else:
            reason = "it holds no candidates as JSON, and no file in a code fence"
    except ValidationError as error:
        reason = explain(error)
    raise HarnessFault(
        "invalid_proposal",
        f"The repair model's reply cannot be used: {reason}.",
        "Ask again, or ask a stronger model.",
    )


def _lists(text: str) -> Iterator[list[Any]]:
    """The candidates of each JSON document in it, whatever is written around them."""
    if text.strip() == "[]":
        yield []
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            _, position = json.JSONDecoder().raw_decode(text, opening.start())
            document = parse_json(text[opening.start() : position])
        except json.JSONDecodeError as error:
            # What lies before the fault is part of a broken document, and no candidate itself.
            position = max(error.pos, opening.end())
        except (ValueError, RecursionError):
            return
        else:
            if (listed := _candidates(document)) is not None:
                yield listed


def _candidates(document: Any) -> list[Any] | None:
    if isinstance(document, dict) and "candidates" in document:
        listed = document["candidates"]
        if isinstance(listed, str):
            with suppress(ValueError):
                listed = parse_json(listed)
        return listed if isinstance(listed, list) else [listed]
    listed = document if isinstance(document, list) else [document]
    # A file in a code fence may hold JSON of its own, but hardly one with a rationale.
    meant = all(isinstance(each, dict) and each.keys() & _CONTENT for each in listed)
    return listed if meant and any("rationale" in each for each in listed) else None


def _fenced_files(text: str) -> Iterator[Idea]:
    """Each with the prose that leads up to it as its rationale, or else that which ends it all."""
    parts = _FENCED.split(text)
    for prose, content in zip(parts[::3], parts[2::3], strict=False):
        if not re.search(r'"(candidates|rationale)"\s*:', content):  # That is broken JSON.
            yield Idea(rationale=prose.strip() or parts[-1].strip(), content=content)
