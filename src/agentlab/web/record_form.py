"""The form that starts a recording: what can be picked, and what the picks would do."""

from dataclasses import dataclass, field

from agentlab.contracts.errors import BadInput
from agentlab.runs.recording.offer import (
    PaceName,
    Plan,
    plan_for,
    runtime_problem,
    stack_files,
    stack_on_disk,
)
from agentlab.stacks.choice import RuntimeName

RUNTIMES: tuple[RuntimeName, ...] = ("process", "docker")


@dataclass(frozen=True)
class RecordForm:
    """It has a `plan` or a `problem`. `runtimes` gives the reason against each, if there is one."""

    stacks: list[str]
    picked: dict[str, str]
    faults: list[str] = field(default_factory=list)
    runtimes: dict[RuntimeName, str | None] = field(default_factory=dict)
    plan: Plan | None = None
    problem: str | None = None


def record_form(name: str, fault: str, wanted: str, pace: PaceName) -> RecordForm:
    """A pick left over from another stack gives way to this one's first."""
    stacks = list(stack_files())
    name = name if name in stacks else stacks[0]
    picked = {"stack": name, "pace": pace}
    try:
        stack = stack_on_disk(name)
    except BadInput as error:
        return RecordForm(stacks, picked, problem=error.message)
    faults = list(stack.spec.faults)
    fault = fault if fault in faults else faults[0]
    runtimes = {each: runtime_problem(stack, each) for each in RUNTIMES}
    usable = [each for each in RUNTIMES if not runtimes[each]]
    runtime = next((each for each in usable if each == wanted), next(iter(usable), None))
    picked |= {"fault": fault, "runtime": runtime or ""}
    try:
        return RecordForm(stacks, picked, faults, runtimes, plan_for(name, fault, runtime, pace))
    except BadInput as error:
        problem = error.message
        if error.code == "unsupported_fault":
            problem += f" Pick {'Docker or ' if 'docker' in usable else ''}another fault."
        return RecordForm(stacks, picked, faults, runtimes, problem=problem)
