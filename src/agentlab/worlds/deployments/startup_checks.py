"""Judge a start-up case: the right conclusion, citing the decisive log lines."""

from typing import Literal

from pydantic import Field

from agentlab.core.answers import Answer, AnswerPart
from agentlab.core.models import Model
from agentlab.core.results import Check, failed, passed
from agentlab.core.trace import Trace
from agentlab.worlds.deployments.state import Log

StartupState = Literal["failed", "healthy", "recovered", "unknown"]
StartupCause = Literal["missing_configuration", "other", "none", "unknown"]


class StartupOutcome(AnswerPart):
    state: StartupState = Field(
        description="recovered: it failed and later started. unknown: the logs do not tell."
    )
    cause: StartupCause = Field(
        description="Of the failure, also one that was recovered from. none: nothing failed."
    )
    configuration_key: str | None = Field(
        default=None, description="The missing setting's name, or null."
    )


class StartupAnswer(Answer):
    outcome: StartupOutcome


class StartupExpectation(Model):
    deployment_id: str
    outcome: StartupOutcome
    decisive: list[Log]


def check_startup(expected: StartupExpectation, trace: Trace) -> Check:
    said, truth = StartupAnswer.model_validate(trace.answer).outcome, expected.outcome
    for subject, given, right in (
        ("the start-up's state", said.state, truth.state),
        ("the cause", said.cause, truth.cause),
        ("the missing setting", said.configuration_key or None, truth.configuration_key),
    ):
        if given != right:
            return failed(
                f"The agent gave {subject} as {_quoted(given)}, but the right answer is "
                f"{_quoted(right)}."
            )
    wanted = {"deploymentId": expected.deployment_id}
    if not any(read.tool == "get_logs" and read.input == wanted for read in trace.reads):
        return failed(
            f"The conclusion is a guess: the agent never read deployment "
            f"{expected.deployment_id}'s logs."
        )
    for log in expected.decisive:
        if log.id not in trace.cited or trace.record(log.id) is None:
            return failed(
                f"The conclusion is right, but it does not cite the line that shows it: {log.id}, "
                f'"{log.message}"'
            )
    support = "cites the lines that show it" if expected.decisive else "read the logs to be sure"
    return passed(f"The agent rightly gave the start-up's state as '{truth.state}', and {support}.")


def _quoted(value: str | None) -> str:
    return "nothing" if value is None else repr(value[:80])
