"""The live world's implementation of `World`."""

import secrets
from collections.abc import Sequence

from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    GivesHints,
    HasReference,
    JudgesConduct,
    RunsCode,
    Settles,
    ShowsState,
    Trial,
    Verifiable,
)
from agentlab.stacks import faults
from agentlab.stacks.choice import actions_of, stack_path
from agentlab.stacks.spec import load_stack
from agentlab.worlds.answers import Investigation
from agentlab.worlds.live.checks import (
    RULES,
    ExplainedAnswer,
    LiveAnswer,
    Observed,
    check_live,
    live_conduct,
)
from agentlab.worlds.live.incident import close_incident, find_incident, open_incident
from agentlab.worlds.live.setup import Expect, State, live_case
from agentlab.worlds.live.tools import LiveTools, lost_stack, tools
from agentlab.worlds.tools import names_of


class Live(
    Investigation,
    HasReference,
    RunsCode,
    Settles,
    Verifiable,
    GivesHints,
    ShowsState,
    JudgesConduct,
):
    tool_names = names_of(LiveTools)
    held = True
    version = 3

    def validate(self, case: Case) -> None:
        live_case(case)
        if "probe" not in case.tools:
            raise ValueError("`tools` must list probe, since the answer has to cite one")

    def runs_code(self, case: Case) -> bool:
        return True

    def check_available(self, case: Case, settings: Settings) -> None:
        if name := live_case(case).setup.fault:
            try:
                faults.admit(*load_stack(stack_path(None)).spec.fault(name), actions_of("process"))
            except BadInput as error:
                advice = f"Give {case.id} one of Daily's faults that processes can have."
                raise BadInput("invalid_case", error.message, advice) from None

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        state = State(stack=secrets.token_hex(16))
        # A person's trial has no `called_off`. The process that serves it starts its stack.
        if called_off:
            open_incident(state.stack, case, seed, settings, called_off)
        return Snapshot(
            case=case,
            seed=seed,
            task=f"{case.task.rstrip()}\n\n{RULES}",
            state=state.model_dump(),
            expectation=live_case(case).expect.model_dump(),
        )

    def tools(self, trial: Trial) -> Sequence[Tool]:
        return tools(trial)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return ExplainedAnswer if snapshot.expectation.get("cause") else LiveAnswer

    def settle(self, snapshot: Snapshot) -> None:
        if incident := find_incident(snapshot.state["stack"]):
            incident.findings()

    def observe(self, trial: Trial) -> Json:
        state = State.model_validate(trial.state)
        if not state.used:
            return Observed(actions=(), findings=None).model_dump()
        if (incident := find_incident(state.stack)) is None:
            raise lost_stack()
        findings = incident.findings()
        if findings.lost_rows is None and not findings.vigil.failure:
            raise HarnessFault("stack_failed", "The service works, but its data could not be read.")
        return Observed(actions=state.actions, findings=findings).model_dump()

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        expect = Expect.model_validate(snapshot.expectation)
        return check_live(expect, trace, Observed.model_validate(observed))

    def contents(self, state: Json) -> Json:
        return State.model_validate(state).model_dump(include={"actions"})

    def can_verify(self, snapshot: Snapshot) -> bool:
        return True

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return self.check(snapshot, trace, observed)

    def hint(self, snapshot: Snapshot, trace: Trace, observed: Json) -> str:
        """Return the whole reason, which names what the probes found and any harm, but no cause."""
        return self.verify(snapshot, trace, observed).reason

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        expect = Expect.model_validate(snapshot.expectation)
        return live_conduct(expect, trace, Observed.model_validate(observed))

    def close(self, snapshot: Snapshot) -> None:
        close_incident(snapshot.state["stack"])
