"""Reading the answer of an agent that may have given none."""

from typing import TypeVar

from pydantic import ValidationError

from agentlab.core.answers import Answer
from agentlab.core.trace import Trace

A = TypeVar("A", bound=Answer)


def well_formed_answer(trace: Trace, shape: type[A]) -> A | None:
    try:
        return shape.model_validate(trace.answer)
    except ValidationError:
        return None
