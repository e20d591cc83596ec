"""The process of a `python` agent: call its function, and submit what it returns."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentlab.agents.via.blocking import Tools

NOT_FOUND_STATUS = 78
NOT_FOUND = "agentlab: cannot start: "


def main(target: str, answer_by: str) -> int:
    sys.path.insert(0, str(Path.cwd()))
    function = find(target)
    if function is None:
        print(f"{NOT_FOUND}there is no function {target}", file=sys.stderr)
        return NOT_FOUND_STATUS
    tools = Tools.from_environment()
    result = function(*(os.environ["AGENTLAB_TASK"], tools)[: _arity(function)])
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    if hasattr(result, "model_dump"):
        result = result.model_dump(mode="json", by_alias=True)
    if isinstance(result, dict):
        reply = tools.call("submit_answer", result)
        if not reply.ok:
            print(f"The answer was refused: {reply.body['error']['message']}", file=sys.stderr)
            return 1
    elif result is not None:
        print(result)
        if answer_by != "stdout":
            advice = 'Return a dict, or set answer = "stdout" to have text read.'
            print(f"The function returned a {type(result).__name__}. {advice}", file=sys.stderr)
    return 0


def find(target: str) -> Callable[..., Any] | None:
    """Import `module:name`. Return None if there is no such module or callable."""
    module, _, name = target.partition(":")
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        return None
    return found if callable(found) else None


def _arity(function: Callable[..., Any]) -> int:
    """Return how many of its two arguments, the task and the tools, a function takes."""
    for count in (2, 1):
        try:
            inspect.signature(function).bind(*[None] * count)
        except TypeError:
            continue
        return count
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
