"""One tool call: grant, limit, planned fault, the tool, and a receipt that commits first."""

import functools
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection

from agentlab.core.agents import Limits
from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.events import Answered, StageEnded
from agentlab.core.replies import Reply
from agentlab.core.results import Traffic
from agentlab.core.settings import Settings
from agentlab.core.tools import NEXT_STAGE, SUBMIT_ANSWER, Briefing
from agentlab.core.worlds import Trial
from agentlab.gateway.afterwards import call_afterwards
from agentlab.gateway.calls import Call, no_such_tool, perform, tools_closed
from agentlab.gateway.faults import Schedule
from agentlab.gateway.grants import lock_granted
from agentlab.gateway.offer import offer_for
from agentlab.gateway.pace import at_its_pace
from agentlab.gateway.secrets import redactor_for
from agentlab.store.database import Database
from agentlab.store.files import get_file
from agentlab.store.records import Header
from agentlab.store.runs import append_event
from agentlab.store.trials import add_traffic
from agentlab.worlds.registry import observe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    database: Database
    settings: Settings
    on_answer: Callable[[Connection, Header], None]
    """Called in the transaction that saves an answer."""

    def briefing(self, token: str, *, sent: bool = False) -> Briefing:
        """`sent` says that it is the reply to a request of its own, which counts as traffic."""
        with self.database.transaction() as connection:
            run, trial, *_ = lock_granted(connection, token, self.settings)
            briefing = at_its_pace(run, trial, lambda: offer_for(trial).briefing)
            if sent:
                listing = Traffic(round_trips=1, response_bytes=len(compact(briefing)))
                add_traffic(connection, run, listing)
            return briefing

    def count(self, token: str, traffic: Traffic) -> None:
        """Count a request whose size no receipt holds."""
        with self.database.transaction() as connection:
            add_traffic(connection, lock_granted(connection, token, self.settings).run, traffic)

    def call(self, token: str, call: Call) -> Reply:
        with self.database.transaction() as connection:
            run, trial, made, answered = lock_granted(connection, token, self.settings)
            call = call.without(token)
            afterwards = run.agent_kind == "person" and run.verdict == "pass"
            if (answered or run.status != "running") and not afterwards:
                raise tools_closed()

            def serve() -> Reply:
                if afterwards:
                    return call_afterwards(connection, run, trial, call, answered=answered)
                return self._serve(connection, run, trial, call, made)

            return at_its_pace(run, trial, serve)

    def _serve(
        self, connection: Connection, run: Header, trial: Trial, call: Call, made: int
    ) -> Reply:
        limit, tool = _call_limit(connection, run, trial), offer_for(trial).at(call.route)
        call, name, ended = call.without_blanks(tool), tool and tool.name, None
        redactor = redactor_for(connection, run, trial.snapshot.case)
        try:
            # An agent that has used every call may still end its run with an answer.
            if made >= limit and name != SUBMIT_ANSWER:
                raise _over(limit)
            if tool is None:
                raise no_such_tool()
            arguments = call.arguments_for(tool)
            schedule = Schedule(connection, self.settings, run, trial, tool, redactor)
            reply = schedule.around(functools.partial(perform, connection, run, arguments))
            if name == NEXT_STAGE and reply.body["stage"] > (stage := trial.snapshot.stage):
                ended = StageEnded(stage=stage, facts=observe(trial), state=trial.state)
        except LabError as error:
            reply = Reply.refusing(_over(limit) if made >= limit else error)
        else:
            if name == SUBMIT_ANSWER:
                answer = arguments.model_dump(exclude_unset=True)
                append_event(connection, run.id, Answered(answer=answer), redactor)
                self._after_answer(connection, run)
                return reply
        # The first call past the limit has its receipt. More would let an agent fill the disk.
        if made <= limit:
            append_event(connection, run.id, call.receipt(tool, reply), redactor)
        if ended:
            append_event(connection, run.id, ended, redactor)
        return reply

    def _after_answer(self, connection: Connection, run: Header) -> None:
        try:
            self.on_answer(connection, run)
        except BadInput as error:
            # Such as a broken signing key: the operator's input, and not the agent's to see.
            log.error("Run %s cannot be finished: %s", run.id, error)
            raise HarnessFault(
                "unavailable", "The lab could not save the answer. Its server's log says why."
            ) from error


def _call_limit(connection: Connection, run: Header, trial: Trial) -> int:
    return (
        _own_limits(get_file(connection, run.agent_sha256))
        .within(trial.snapshot.case.limits)
        .tool_calls
    )


@functools.lru_cache(maxsize=64)
def _own_limits(manifest: bytes) -> Limits:
    return Limits.model_validate(json.loads(manifest)["definition"].get("limits", {}))


def _over(limit: int) -> BadInput:
    return BadInput("limit_reached", f"The agent went past its limit of {limit:,} tool calls.")
