"""The postmortem world's implementation of `World`."""

import json

from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json
from agentlab.core.results import Check
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, HasReference, Trial
from agentlab.worlds.answers import Investigation
from agentlab.worlds.postmortem.checks import PostmortemAnswer, check_postmortem
from agentlab.worlds.postmortem.logs import Telling, telling
from agentlab.worlds.postmortem.setup import Expect, Expectation, parse
from agentlab.worlds.postmortem.tools import PostmortemTools
from agentlab.worlds.tools import names_of, tools_of


class Postmortem(Investigation, HasReference):
    tool_names = names_of(PostmortemTools)
    version = 1

    def validate(self, case: Case) -> None:
        parse(case)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        told = _telling(case, seed)
        causes = Expect.model_validate_json(told.text(parse(case).expect.model_dump_json())).causes
        spans = {each.revision: span for each in causes if (span := told.span_of(each.revision))}
        expectation = Expectation(causes=causes, spans=spans).model_dump(mode="json")
        return Snapshot(
            case=case, seed=seed, task=told.text(case.task), state={}, expectation=expectation
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools_of(PostmortemTools(_telling(trial.snapshot.case, trial.snapshot.seed)))

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return PostmortemAnswer

    def observe(self, trial: Trial) -> Json:
        return {}

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return check_postmortem(Expectation.model_validate(snapshot.expectation), trace)


def _telling(case: Case, seed: int) -> Telling:
    # A saved case may come back with its keys in another order.
    return telling(json.dumps(case.setup, sort_keys=True), f"{case.id} {seed}")
