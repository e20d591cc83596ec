"""Calls that come after a person's run has passed. They are logged, and the run stays as it was."""

from sqlalchemy import Connection

from agentlab.core.errors import LabError
from agentlab.core.replies import Reply
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.core.worlds import Trial
from agentlab.gateway.calls import Call, no_such_tool, perform, tools_closed
from agentlab.gateway.offer import offer_for
from agentlab.gateway.secrets import redactor_for
from agentlab.store.records import Header
from agentlab.store.trials import count_later_calls, log_later_call
from agentlab.worlds.registry import world_of

MOST_LOGGED = 1_000


def call_afterwards(
    connection: Connection, run: Header, trial: Trial, call: Call, *, answered: bool
) -> Reply:
    """An answer closes the tools. Verifying does not, unless the world ended with the run."""
    if count_later_calls(connection, run.id) >= MOST_LOGGED:
        raise tools_closed()
    tool = offer_for(trial).at(call.route)
    call = call.without_blanks(tool)
    try:
        if answered or world_of(trial.snapshot.case).held or (tool and tool.name == SUBMIT_ANSWER):
            raise tools_closed()
        if tool is None:
            raise no_such_tool()
        reply = perform(connection, run, call.arguments_for(tool), tool)
    except LabError as error:
        reply = Reply.refusing(error)
    redactor = redactor_for(connection, run, trial.snapshot.case)
    log_later_call(connection, run.id, redactor.model(call.receipt(tool, reply)))
    return reply
