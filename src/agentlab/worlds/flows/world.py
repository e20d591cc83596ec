"""The flows world's implementation of `World`."""

import random

from pydantic import Field

from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json
from agentlab.core.results import Check
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    GivesHints,
    HasMoves,
    HasReference,
    Moved,
    ShowsState,
    Trial,
    Verifiable,
)
from agentlab.worlds.answers import Investigation
from agentlab.worlds.flows.checks import Observed, SampleRun, hint, judge
from agentlab.worlds.flows.engine import problems, run
from agentlab.worlds.flows.graph import Flow
from agentlab.worlds.flows.setup import PRACTICE_KEY, FlowsCase, draw, draw_orders, expectation
from agentlab.worlds.flows.tools import FlowTools, State
from agentlab.worlds.tools import names_of, tools_of


class FlowAnswer(Answer):
    evidence_ids: list[str] = Field(description="Runs that you made or read. It may be empty.")


class Flows(Investigation, HasReference, Verifiable, GivesHints, ShowsState, HasMoves):
    tool_names = names_of(FlowTools)
    moves = ("annotate",)
    takes_stages = True
    version = 1

    def validate(self, case: Case) -> None:
        parsed = _parse(case)
        is_later = any(case.task == stage.task for stage in case.stages)
        if not parsed.expect.samples and not (is_later and "samples" not in case.expect):
            raise ValueError("`expect.samples` needs at least one sample")
        note, nodes = parsed.setup.note, parsed.setup.flow.settings()
        if any(fault.move for fault in case.possible_faults) and not (note and note.node in nodes):
            raise ValueError("the move `annotate` needs a `setup.note` on one of the flow's nodes")

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        setup = _parse(case).setup
        orders = draw_orders(setup.orders, PRACTICE_KEY, random.Random(f"setup {case.id} {seed}"))
        state = State(flow=setup.flow, orders=orders)
        for given in setup.runs:
            state = state.after_running(given)
        return Snapshot(
            case=case, seed=seed, task=case.task, state=state.model_dump(), expectation=case.expect
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools_of(FlowTools(State.model_validate(trial.state)), camel_case=True)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return FlowAnswer

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        state, note = State.model_validate(trial.state), _parse(trial.snapshot.case).setup.note
        if note is None or note.node not in state.flow.settings():
            return None
        nodes = [
            node.model_copy(update={"note": note.text}) if node.id == note.node else node
            for node in state.flow.nodes
        ]
        flow = state.flow.model_copy(update={"revision": state.flow.revision + 1, "nodes": nodes})
        after = state.model_copy(update={"flow": flow, "notes_of_others": {note.node: note.text}})
        return Moved(f"Someone put a note on `{note.node}`, in revision {flow.revision}.", after)

    def observe(self, trial: Trial) -> Json:
        snapshot, state = trial.snapshot, State.model_validate(trial.state)
        flow = state.flow
        # Each revision meets new values, so one that a failure's reason gave away is of no use.
        rng = random.Random(f"samples {snapshot.case.id} {snapshot.seed} {flow.revision}")
        samples = [draw(sample, rng) for sample in expectation(snapshot).samples]
        return Observed(
            flow=flow,
            notes_of_others=state.notes_of_others,
            problems=problems(flow),
            tried=[SampleRun(sample=s, outcome=run(flow, s.input, s.orders)) for s in samples],
        ).model_dump()

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return self.verify(snapshot, trace, observed)

    def contents(self, state: Json) -> Json:
        flow = Flow.model_validate(state["flow"])
        edges = [{"id": edge.id, **edge.model_dump()} for edge in flow.edges]
        return flow.model_dump() | {"edges": edges}

    def can_verify(self, snapshot: Snapshot) -> bool:
        return True

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        baseline = Flow.model_validate(snapshot.state["flow"])
        return judge(expectation(snapshot), baseline, Observed.model_validate(observed))

    def hint(self, snapshot: Snapshot, trace: Trace, observed: Json) -> str:
        baseline = Flow.model_validate(snapshot.state["flow"])
        return hint(expectation(snapshot), baseline, Observed.model_validate(observed))


def _parse(case: Case) -> FlowsCase:
    return FlowsCase.model_validate({"setup": case.setup, "expect": case.expect})
