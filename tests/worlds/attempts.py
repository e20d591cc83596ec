"""An attempt at a case through its world's real tools, judged with no database or server."""

import json

from agentlab.cases.catalogue import load_case
from agentlab.checks.coverage import check_coverage
from agentlab.contracts.canonical import canonical
from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import Answered, Observed, Receipt, parse_event
from agentlab.contracts.results import Ending
from agentlab.contracts.settings import Settings
from agentlab.contracts.tools import Changed
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Trial
from agentlab.gateway.replies import Reply
from agentlab.runs.judge import judge, settle_ending
from agentlab.worlds.recording.world import case_for_capture
from agentlab.worlds.registry import world_named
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
    def __init__(self, case, settings=None):
        case = load_case(case) if isinstance(case, str) else case
        self.settings = settings or Settings(home="unused")
        self.world = world_named(case.world)
        self.snapshot = self.world.open(case, 0, self.settings)
        self.state = self.snapshot.state
        self.events = []

    @classmethod
    def on_recording(cls, home, records=None, **options):
        settings = Settings(home=home)
        folder = write_capture(settings.captures, records, **options)
        return cls(case_for_capture(folder.name, settings), settings)

    def call(self, route, **given):
        """The reply's body. `route` is the last part of the tool's."""
        tool = next(each for each in self.world.tools(self._trial) if each.route.endswith(route))
        try:
            outcome = tool.handler(tool.input.model_validate(given))
            if isinstance(outcome, Changed):
                self.state, outcome = outcome.state.model_dump(), outcome.reply
            reply = Reply(200, outcome.model_dump())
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
        return reply.body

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
        return check_coverage(self.world.facts(self.snapshot, trace.observed), received)

    @property
    def trace(self):
        """As it would read back once saved."""
        events = [*self.events, Observed(facts=self.world.observe(self._trial))]
        return Trace([parse_event(json.loads(canonical(event))) for event in events])

    @property
    def _trial(self):
        return Trial("trial", self.snapshot, self.state, self.settings)
