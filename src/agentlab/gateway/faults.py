"""Planned faults: what a case does to a tool call, in any world and to any kind of agent."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agentlab.core.errors import error_body
from agentlab.core.events import Faulted
from agentlab.core.faults import Fault
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.core.replies import Reply
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.worlds import Trial
from agentlab.gateway.offer import offer_for
from agentlab.store.records import Header
from agentlab.store.runs import append_event
from agentlab.store.trials import count_towards_faults, load_trial, save_state
from agentlab.worlds.registry import world_of


@dataclass(frozen=True)
class Schedule:
    """One call's passage through its trial's faults, inside the call's transaction."""

    connection: Connection
    settings: Settings
    run: Header
    trial: Trial
    tool: Tool
    redactor: Redactor

    def around(self, perform: Callable[[Tool], Reply]) -> Reply:
        tool = self.tool
        for fault in self._due("before"):
            if fault.move is None:
                return self._refuse(fault)
            # A tool is bound to the state that it was offered with, which has just changed.
            tool = offer_for(self._intervene(fault)).at(tool.route) or tool
        reply = perform(tool)
        if reply.is_error:
            return reply
        for fault in self._due("after"):
            if fault.move:
                self._intervene(fault)
            elif reply.status == 200:
                reply = (self._lose if fault.kind == "lost_response" else self._repeat)(
                    fault, reply
                )
        return reply

    def _due(self, point: str) -> list[Fault]:
        faults = self.trial.snapshot.faults
        aimed = [
            index
            for index, fault in enumerate(faults)
            if fault.tool == self.tool.case_name and fault.point == point
        ]
        if not aimed:
            return []
        calls = count_towards_faults(self.connection, self.trial.id, aimed)
        return [faults[index] for index in aimed if faults[index].fires_on(calls[index])]

    def _refuse(self, fault: Fault) -> Reply:
        """Worded as a real service would: nothing tells the agent that it was planned."""
        self._note(fault, f"{self.tool.name} was refused with {fault.status}, and did nothing.")
        if fault.status == 429:
            message = f"Too many requests. Retry after {fault.retry_after} s."
            return Reply(429, error_body("rate_limited", message), retry_after=fault.retry_after)
        return Reply(503, error_body("unavailable", "The service is unavailable."))

    def _lose(self, fault: Fault, reply: Reply) -> Reply:
        self._note(fault, f"{self.tool.name} took effect, and its response was lost.", reply.body)
        return Reply(504, error_body("timeout", "The request timed out."), outcome=reply.outcome)

    def _repeat(self, fault: Fault, reply: Reply) -> Reply:
        field = self.tool.records_field or ""
        if not (records := reply.body.get(field)):
            return reply
        self._note(fault, f"{self.tool.name} delivered {records[0]['id']} twice.")
        return replace(reply, body={**reply.body, field: [*records, records[0]]})

    def _intervene(self, fault: Fault) -> Trial:
        trial = load_trial(self.connection, self.run, self.settings)
        moved = world_of(trial.snapshot.case).intervene(trial, fault.move or "")
        if moved is None:
            return trial
        save_state(self.connection, trial.id, moved.state)
        # It is saved ahead of the call's receipt, so it says on which side of the call it came.
        self._note(fault, f"Just {fault.when} this {self.tool.name}: {moved.summary}")
        return replace(trial, state=moved.state.model_dump())

    def _note(self, fault: Fault, summary: str, withheld: Json | None = None) -> None:
        planned = enumerate(self.trial.snapshot.faults, start=1)
        number = next(number for number, each in planned if each is fault)
        event = Faulted(
            fault=fault.kind, tool=self.tool.name, summary=summary, withheld=withheld, number=number
        )
        append_event(self.connection, self.run.id, event, self.redactor)
