"""Reading the JSON that a model was asked for, which it often wraps in a code fence."""

import re
from contextlib import suppress
from typing import Any

from agentlab.contracts.canonical import parse_json

_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)


def fenced_json(reply: str) -> Any:
    """The whole reply, or what its one code fence holds. Raises ValueError."""
    around_fences = _FENCE.split(reply)
    inline = reply.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    for text in (inline, *(around_fences[1:2] if len(around_fences) == 3 else ())):
        with suppress(ValueError):
            return parse_json(text)
    raise ValueError("it is not one whole JSON document")
