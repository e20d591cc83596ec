"""How a world chooses its form of answer, and what worlds that take a diagnosis share."""

from abc import abstractmethod
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field, ValidationError

from agentlab.checks.evidence import AnswerForm, Diagnosis, TextReply
from agentlab.core.answers import Answer
from agentlab.core.cases import Snapshot
from agentlab.core.results import Check, failed, passed
from agentlab.core.trace import Trace
from agentlab.core.worlds import TakesAnswer, World

A = TypeVar("A", bound=Answer)


class Investigation(World, TakesAnswer):
    """A world whose agents must read evidence, and submit a diagnosis that rests on it."""

    @abstractmethod
    def answer_shape(self, snapshot: Snapshot) -> type[Answer]: ...


def shape_of_answer(world: World | None, snapshot: Snapshot) -> type[Answer] | None:
    """Return the model of the answer that the world asks for, or None for a plain reply."""
    return world.answer_shape(snapshot) if isinstance(world, TakesAnswer) else None


def answer_form(world: World | None, snapshot: Snapshot) -> AnswerForm:
    """Return the form of answer that a run was asked for. `world` is None if it cannot load."""
    if snapshot.text_reply:
        return TextReply()
    cited = snapshot.case.citations
    return Diagnosis(
        shape_of_answer(world, snapshot) or Answer,
        must_read=cited or isinstance(world, Investigation),
        must_cite=cited,
    )


def well_formed_answer(trace: Trace, shape: type[A]) -> A | None:
    """Return the run's answer, or None if it has none of that shape."""
    try:
        return shape.model_validate(trace.answer)
    except ValidationError:
        return None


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
