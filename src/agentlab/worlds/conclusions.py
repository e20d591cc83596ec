"""A user's own question: one `conclusion` among the choices that the case lists."""

from typing import Annotated

from pydantic import AfterValidator, Field

from agentlab.core.results import Check, failed, passed
from agentlab.core.trace import Trace

Text = Annotated[str, Field(pattern=r"\S")]


def _distinct(conclusions: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(conclusions)) < len(conclusions):
        raise ValueError("`conclusions` lists one twice")
    return conclusions


Conclusions = Annotated[tuple[Text, ...], Field(min_length=2), AfterValidator(_distinct)]


def require_listed(right: str | None, conclusions: tuple[str, ...]) -> None:
    if right not in conclusions:
        raise ValueError("`expect.conclusion` must be one of `setup.conclusions`")


def check_choice(right: str, trace: Trace) -> Check:
    said = (trace.answer or {})["conclusion"]
    if said != right:
        return failed(f"The agent concluded {said!r}, but the right answer is {right!r}.")
    return passed(f"The agent rightly concluded {said!r}.")
