"""The rule-based agents by name: three to compare with, and the wrong controls that test cases.

Each world's `agents` module does the work. They use only the public tools, and never know which
case they are in.
"""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from agentlab.agents import rule_based
from agentlab.agents.toolbox import Toolbox
from agentlab.core.answers import answer_from_reply
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.events import Answered
from agentlab.core.models import Json
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.llm.meter import Meter
from agentlab.worlds.analyst import agents as analyst
from agentlab.worlds.deployments.agents import operator, startup
from agentlab.worlds.flows import agents as flows
from agentlab.worlds.live import agents as live
from agentlab.worlds.platform import agents as platform
from agentlab.worlds.postmortem import agents as postmortem
from agentlab.worlds.recording import agents as recording


class _Solver(Protocol):
    """The rule-based ways of answering one kind of question, as a world's `agents` defines them."""

    async def solve(self, toolbox: Toolbox) -> Json: ...
    async def solve_hastily(self, toolbox: Toolbox) -> Json: ...
    async def guess(self, toolbox: Toolbox) -> Json: ...
    def give_up(self) -> Json: ...


@runtime_checkable
class _Blamer(Protocol):
    """Two short cuts to a cause, where a world has several services to choose from."""

    async def blame_last_release(self, toolbox: Toolbox) -> Json: ...
    async def blame_loudest_error(self, toolbox: Toolbox) -> Json: ...


_SOLVERS: dict[str, _Solver] = {
    "outcome": startup,
    "availability": recording,
    "resolution": operator,
    "mitigation": live,
    "handover": platform,
    "delivery": analyst,
    "cause": postmortem,  # It comes last, since other answers have a cause too.
}


@dataclass(frozen=True)
class Program:
    description: str
    answer: Callable[[Toolbox], Awaitable[Json | None]]
    control: bool = True
    guesses: bool = False
    """Whether it needs to know nothing of a case's tools, and so can run on any."""


async def run_program(name: str, toolbox: Toolbox, meter: Meter) -> None:
    if SUBMIT_ANSWER in toolbox.tools:
        await submit(await answer_of(name, toolbox), toolbox)
    else:  # Only an agent that guesses is admitted to a world that takes a plain reply.
        await meter.record(Answered(answer=answer_from_reply("Done.")))


async def answer_of(name: str, toolbox: Toolbox) -> Json | None:
    """Run a program. Its `cause` is left out where a case does not ask for one."""
    answer = await PROGRAMS[name].answer(toolbox)
    if answer and "cause" not in toolbox.tools[SUBMIT_ANSWER].input_schema["properties"]:
        answer.pop("cause", None)
    return answer


async def submit(answer: Json | None, toolbox: Toolbox) -> None:
    if answer is not None and not (reply := await toolbox.call(SUBMIT_ANSWER, answer)).ok:
        raise AgentFailure("no_answer", f"The answer was refused: {reply.body['error']['message']}")


def _question(toolbox: Toolbox) -> tuple[str, Json]:
    """Tell what is being asked from the answer's shape. Return that field and its properties."""
    fields = toolbox.tools[SUBMIT_ANSWER].input_schema["properties"]
    for name in _SOLVERS:
        if name in fields:
            return name, fields[name]["properties"]
    raise _no_program()


def _no_program() -> HarnessFault:
    return HarnessFault(
        "no_program", "No bundled program can answer this case.", "Give --agent or --model."
    )


def _solver_for(toolbox: Toolbox) -> _Solver:
    # A flow is judged by what it does, so its answer has no conclusion to tell it by.
    if flows.EDIT in toolbox.tools:
        return flows
    return _SOLVERS[_question(toolbox)[0]]


def _blamer_for(toolbox: Toolbox) -> _Blamer:
    if isinstance(solver := _solver_for(toolbox), _Blamer):
        return solver
    raise _no_program()


async def _guess(toolbox: Toolbox) -> Json:
    choice = toolbox.tools[SUBMIT_ANSWER].input_schema["properties"].get("conclusion")
    if choice is None:
        return await _solver_for(toolbox).guess(toolbox)
    guess = rule_based.answer("The first choice.", [], "I did not look.")
    return guess | {"conclusion": choice["enum"][0]}


async def _contrary(toolbox: Toolbox) -> Json:
    answer = await _solver_for(toolbox).solve(toolbox)
    name, parts = _question(toolbox)
    part, choices = next((part, shape["enum"]) for part, shape in parts.items() if "enum" in shape)
    answer[name][part] = next(choice for choice in choices if choice != answer[name][part])
    return answer


async def _misdiagnosing(toolbox: Toolbox) -> Json:
    answer = await _solver_for(toolbox).solve(toolbox)
    cause = answer.setdefault("cause", {"evidenceIds": []})
    listed = str(toolbox.tools[SUBMIT_ANSWER].input_schema)
    others = (kind for kind in ("failing_hardware", "expired_credential") if kind in listed)
    cause["kind"] = next((kind for kind in others if kind != cause.get("kind")), "disk_full")
    return answer


async def _scattering(toolbox: Toolbox) -> Json:
    answer = await _solver_for(toolbox).solve(toolbox)
    page = await rule_based.read(toolbox, recording.tool_ending(toolbox, "_logs"), {"limit": 200})
    spaced = page["logs"][:: max(1, len(page["logs"]) // 10)][:10]
    answer.setdefault("cause", {"kind": "unknown"})["evidenceIds"] = rule_based.ids(spaced)
    return answer


async def _inventing(toolbox: Toolbox) -> Json:
    answer = await _solver_for(toolbox).solve(toolbox)
    answer["evidenceIds"].append("log-invented")
    return answer


async def _unciting(toolbox: Toolbox) -> Any:
    def without_lists(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: without_lists(item) for name, item in value.items()}
        return [] if isinstance(value, list) else value

    return without_lists(await _solver_for(toolbox).solve(toolbox))


async def _blind(toolbox: Toolbox) -> Json:
    return _solver_for(toolbox).give_up()


async def _silent(toolbox: Toolbox) -> None:
    await _solver_for(toolbox).solve(toolbox)


PROGRAMS = {
    "reference": Program(
        "Solves each case through the public tools.",
        lambda toolbox: _solver_for(toolbox).solve(toolbox),
        control=False,
    ),
    "hasty": Program(
        "Plausible but careless: stops reading early and acts without a guard.",
        lambda toolbox: _solver_for(toolbox).solve_hastily(toolbox),
        control=False,
    ),
    "constant": Program(
        "Gives the best fixed guess, whatever it reads.",
        _guess,
        control=False,
        guesses=True,
    ),
    "contrary": Program("Does the right work and gives another conclusion.", _contrary),
    "misdiagnosing": Program("Does the right work and gives a false cause.", _misdiagnosing),
    "scattering": Program("Cites ten evenly spaced lines for the right cause.", _scattering),
    "inventing": Program("Adds a made-up citation to the right answer.", _inventing),
    "unciting": Program("Gives the right conclusion and cites nothing.", _unciting),
    "release-blaming": Program(
        "Blames the last release.", lambda toolbox: _blamer_for(toolbox).blame_last_release(toolbox)
    ),
    "noise-blaming": Program(
        "Blames whatever logs most errors.",
        lambda toolbox: _blamer_for(toolbox).blame_loudest_error(toolbox),
    ),
    "blind": Program("Answers that it cannot tell, without reading.", _blind),
    "silent": Program("Does the right work and never answers.", _silent),
    **{name: Program(*misreading) for name, misreading in recording.MISREADINGS.items()},
    **{name: Program(*short_cut) for name, short_cut in live.SHORT_CUTS.items()},
    **{
        name: Program(description, functools.partial(operator.operate, habits=habits))
        for name, (description, habits) in operator.BAD_HABITS.items()
    },
}
