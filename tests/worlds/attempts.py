"""An attempt at a case through its world's real tools, judged with no database or server."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.checks.coverage import check_coverage
from agentlab.core.canonical import canonical
from agentlab.core.errors import AgentFailure
from agentlab.core.events import Answered, Observed, parse_event
from agentlab.core.results import Ending
from agentlab.core.settings import Settings
from agentlab.core.trace import Trace
from agentlab.core.worlds import Trial
from agentlab.faults import decide
from agentlab.gateway.calls import Call, deliver, perform
from agentlab.gateway.trial_tools import tools_for
from agentlab.runner.judge import judge, settle_ending
from agentlab.worlds.registry import open_case, world_named
from agentlab.worlds.rule_based import answer_of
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


def without_cause(case):
    """An operator case that judges only what the agent does."""
    case = load_case(case) if isinstance(case, str) else case
    return case.model_copy(update={"setup": {**case.setup, "asks_for_cause": False}})


class Attempt:
    def __init__(self, case, settings=None, *, seed=0):
        case = load_case(case) if isinstance(case, str) else case
        self.settings = settings or Settings(home="unused")
        self.world = world_named(case.world)
        self.snapshot = open_case(case, seed, self.settings)
        self.state = self.snapshot.state
        self.events = []
        self.slept = []
        self._fault_counts = {}

    @classmethod
    def on_recording(cls, home, records=None, **options):
        settings = Settings(home=home)
        folder = write_capture(settings.captures, records, **options)
        return cls(case_for_capture(folder.name, settings), settings)

    def call(self, route, **given):
        """The reply's body. `route` is the last part of the tool's."""
        return self.send(route, given).body

    def send(self, route, given):
        """As the gateway serves a call, with the state, counts and events kept here."""
        trial = self._trial
        tool = next(each for each in self.world.tools(trial) if each.route.endswith(route))
        done = perform(trial, tool, tool.input.model_validate(given), self._decide(tool, "before"))
        if not done.reply.is_error:
            done = deliver(trial, tool, done, self._decide(tool, "after"))
        self.state = self.state if done.state is None else done.state
        self.events += [*done.faults, Call(tool.method, route, given).receipt(tool, done.reply)]
        return done.reply

    def _decide(self, tool, point):
        decision = decide(self.snapshot.faults, self._fault_counts, tool.case_name, point)
        self._fault_counts = decision.counts
        return decision.fired

    def intervene(self, move):
        self.state = self.world.intervene(self._trial, move).state.model_dump()

    def played_by(self, program):
        """The judgement of a bundled program, or of a function like one."""
        play = partial(answer_of, program) if isinstance(program, str) else program
        tools = {tool.name: tool for tool in tools_for(self._trial).briefing.tools}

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
