"""An attempt at a case through its world's real tools, judged with no database or server."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

from agentlab.agents.programs.catalogue import PROGRAMS
from agentlab.cases.catalogue import load_case
from agentlab.checks.coverage import check_coverage
from agentlab.core.canonical import canonical
from agentlab.core.errors import AgentFailure, BadInput
from agentlab.core.events import Answered, Observed, Receipt, parse_event
from agentlab.core.replies import Reply
from agentlab.core.results import Ending
from agentlab.core.settings import Settings
from agentlab.core.tools import Changed
from agentlab.core.trace import Trace
from agentlab.core.worlds import Trial
from agentlab.gateway import faults
from agentlab.gateway.offer import offer_for
from agentlab.runner.judge import judge, settle_ending
from agentlab.worlds.recording.world import case_for_capture
from agentlab.worlds.registry import open_case, world_named
from tests.support.captures import write_capture

COMPLETED = Ending(status="completed")


def answer(cite=(), **conclusion):
    return {"diagnosis": "As cited.", "evidenceIds": list(cite), "uncertainty": "", **conclusion}


def availability(state, failure=(), recovery=()):
    return {
        "state": state,
        "failureEvidenceIds": list(failure),
        "recoveryEvidenceIds": list(recovery),
    }


class Attempt:
    def __init__(self, case, settings=None, *, seed=0):
        case = load_case(case) if isinstance(case, str) else case
        self.settings = settings or Settings(home="unused")
        self.world = world_named(case.world)
        self.snapshot = open_case(case, seed, self.settings)
        self.state = self.snapshot.state
        self.events = []
        self.slept = []
        self._fault_calls = Counter()

    @classmethod
    def on_recording(cls, home, records=None, **options):
        settings = Settings(home=home)
        folder = write_capture(settings.captures, records, **options)
        return cls(case_for_capture(folder.name, settings), settings)

    def call(self, route, **given):
        """The reply's body. `route` is the last part of the tool's."""
        return self.send(route, given).body

    def send(self, route, given):
        """Through the gateway's own schedule of faults, which keeps its counts and events here."""
        tool = next(each for each in self.world.tools(self._trial) if each.route.endswith(route))
        arguments = tool.input.model_validate(given)

        def perform(as_it_is_now):
            outcome = as_it_is_now.handler(arguments)
            if isinstance(outcome, Changed):
                self.state, outcome = outcome.state.model_dump(), outcome.reply
            return Reply(200, outcome.model_dump())

        run = SimpleNamespace(id="")
        schedule = faults.Schedule(None, self.settings, run, self._trial, tool, redactor=None)
        try:
            with self._in_place_of_the_store():
                reply = schedule.around(perform)
        except BadInput as error:
            reply = Reply.refusing(error)
        receipt = Receipt(
            tool=tool.name,
            effect=tool.effect,
            input=given,
            records_field=tool.records_field,
            status=reply.status,
            body=reply.body,
            lab_fault=reply.lab_fault,
        )
        self.events.append(receipt)
        return reply

    def intervene(self, move):
        self.state = self.world.intervene(self._trial, move).state.model_dump()

    def played_by(self, program):
        """The judgement of a bundled program, or of a function like one."""
        play = PROGRAMS[program].answer if isinstance(program, str) else program
        tools = {tool.name: tool for tool in offer_for(self._trial).briefing.tools}

        async def call(name, arguments):
            return self.send(tools[name].path.rpartition("/")[2], arguments)

        async def sleep(seconds):
            self.slept.append(seconds)

        toolbox = SimpleNamespace(task=self.snapshot.task, tools=tools, call=call)
        try:
            with patch("asyncio.sleep", sleep):
                said = asyncio.run(play(toolbox))
        except AgentFailure as error:
            return self.judged(Ending.failing(error))
        self.events += [Answered(answer=said)] if said else []
        return self.judged()

    def logs(self, deployment="B"):
        return [log["id"] for log in self.call("get-logs", deploymentId=deployment)["logs"]]

    def read_requests(self, **filters):
        self.call("get-http-observations", **{"limit": 50, **filters})
        return self

    def submit(self, cite=(), **conclusion):
        self.events.append(Answered(answer=answer(cite, **conclusion)))
        return self.judged()

    def claim(self, state, failure=(), recovery=(), cite=()):
        return self.submit(cite, availability=availability(state, failure, recovery))

    def judged(self, ending=COMPLETED):
        trace = self.trace
        return judge(self.snapshot, trace, settle_ending(ending, trace))

    def coverage(self):
        trace = self.trace
        received = [versions[0].record for versions in trace.received.values()]
        return check_coverage(
            self.world.facts(self.snapshot, trace.observed), received, self.trace.oversized
        )

    @property
    def trace(self):
        """As it would read back once saved."""
        events = [*self.events, Observed(facts=self.world.observe(self._trial))]
        return Trace([parse_event(json.loads(canonical(event))) for event in events])

    @property
    def _trial(self):
        return Trial("trial", self.snapshot, self.state, self.settings)

    def _in_place_of_the_store(self):
        def count(_connection, _trial_id, aimed):
            self._fault_calls.update(aimed)
            return self._fault_calls

        return patch.multiple(
            faults,
            count_towards_faults=count,
            load_trial=lambda *_: self._trial,
            save_state=lambda _connection, _id, state: setattr(self, "state", state.model_dump()),
            append_event=lambda _connection, _id, event, _redactor: self.events.append(event),
        )
