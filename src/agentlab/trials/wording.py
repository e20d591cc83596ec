"""A run's costs in words, the same in a terminal and on a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentlab.contracts.phrases import counted
from agentlab.trials.report import RunCosts


@dataclass(frozen=True)
class Section:
    """`key` and the keys of `rows` are as the report's JSON spells them."""

    key: str
    title: str
    rows: dict[str, str]


SECTIONS = (
    Section(
        "toolCalls",
        "Tool calls",
        {
            "total": "All",
            "reads": "Reads",
            "writes": "Writes",
            "checks": "Checks",
            "failures": "Failures",
            "retriesAfterRejection": "Retries after a rejection",
            "revisionConflicts": "Revision conflicts",
            "exactReplays": "Exact replays",
            "seconds": "Seconds in calls",
        },
    ),
    Section("visible", "Bytes the caller saw", {"inputBytes": "Input", "outputBytes": "Output"}),
    Section(
        "http",
        "HTTP",
        {"roundTrips": "Round trips", "requestBytes": "Bytes in", "responseBytes": "Bytes out"},
    ),
    Section(
        "excluded",
        "Excluded",
        {
            "setup": "Set-up",
            "otherActors": "Other actors' changes",
            "verifications": "Verifications",
        },
    ),
    Section("after", "After success", {"total": "Calls", "writes": "Writes"}),
    Section("", "On the clock", {"wallSeconds": "Seconds, thinking included"}),
)


def figure_of(run: RunCosts, section: Section, key: str) -> float | None:
    figures = {**run.model_dump(include={"excluded", "after"}), **run.costs.model_dump()}
    figures[""] = run.model_dump(include={"wall_seconds"})
    found: float | None = (figures[section.key] or {}).get(key)
    return found


def amount(figure: float | None, *, signed: bool = False) -> str:
    if figure is None:
        return "unknown"
    return format(figure, ("+" if signed else "") + ("," if isinstance(figure, int) else ",.2f"))


def stage_of(run: RunCosts, stages: int) -> str:
    if stages == 1:
        return ""
    if run.stage == run.last_stage:
        return f"stage {run.stage} of {stages}"
    return f"stages {run.stage} to {run.last_stage}"


def standing_of(run: RunCosts) -> str:
    if run.status != "running":
        return run.reason
    if not run.verifications:
        return "Not verified yet."
    tries = counted(len(run.verifications), "time")
    return f"Checked {tries} without passing. {run.verifications[-1].reason}"


def remarks_on(runs: Sequence[RunCosts]) -> Iterator[str]:
    yield "The layers measure different things, so they are never summed. Bytes are not tokens."
    if any(run.agent.kind == "rule-based" for run in runs):
        yield "A rule-based agent shows what a known solution costs, not that an agent finds it."
    for run in runs:
        if run.integrity.status == "unknown_signer":
            yield f"Run {run.run_id[:8]} has an unknown signer, so anyone could have made it."
        if run.mixed:
            yield f"Run {run.run_id[:8]} is mixed: its world changed outside the recorded tools."
