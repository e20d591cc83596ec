"""The live world's tools, each bound to the trial's own stack."""

import functools
from collections.abc import Callable
from typing import Any, get_type_hints

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Model
from agentlab.core.tools import Changed, Tool
from agentlab.core.worlds import Trial
from agentlab.worlds.live import acting, reading
from agentlab.worlds.live.daily import Daily
from agentlab.worlds.live.incident import Incident, find_incident, open_incident
from agentlab.worlds.live.setup import live_case
from agentlab.worlds.live.state import State

Use = Callable[[Daily, Any], Model]

DESCRIPTIONS: dict[Use, str] = {
    reading.probe: "Send one request through the gateway, as a reader would.",
    reading.get_logs: "Read the newest log lines that match, oldest first.",
    reading.get_status: "Read each service's state, address and releases.",
    reading.get_configuration: "Read a service's settings, their revision and their history.",
    reading.get_connections: "List the connections to the database, and the tables that they lock.",
    acting.restart: "Stop a service and start it again. Restarting db ends every connection.",
    acting.set_configuration: "Change one setting. Most apply only at the service's next restart.",
    acting.roll_back: "Put an older release of a service back, and restart it. Settings stay.",
    acting.end_connections: "End database connections, which abandons their transactions.",
}


def case_name(use: Use) -> str:
    return use.__name__.replace("_", "-")


def tools(trial: Trial) -> list[Tool]:
    return [_tool(trial, use, description) for use, description in DESCRIPTIONS.items()]


def lost_stack() -> HarnessFault:
    return HarnessFault("stack_failed", "The trial's stack ended with the process that ran it.")


def _tool(trial: Trial, use: Use, description: str) -> Tool:
    given, reply = _models_of(use)
    return Tool(
        name=use.__name__,
        route=f"/{case_name(use)}",
        effect="write" if reply is acting.Actions else "read",
        description=description,
        input=given,
        output=reply,
        handler=functools.partial(_handle, trial, use),
        records_field=next(iter(reply.model_fields)),
    )


@functools.cache
def _models_of(use: Use) -> tuple[type[Model], type[Model]]:
    """A tool's input and output are those that its function is annotated with."""
    _, given, reply = get_type_hints(use).values()
    return given, reply


def _handle(trial: Trial, use: Use, given: Model) -> Changed:
    state = State.model_validate(trial.state)
    with _incident_of(trial, state).at_work() as daily:
        reply = use(daily, given)
    done = reply.actions if isinstance(reply, acting.Actions) else []
    return Changed(reply, State(stack=state.stack, used=True, actions=(*state.actions, *done)))


def _incident_of(trial: Trial, state: State) -> Incident:
    """A person's trial is opened by one process and served by another, which starts it anew."""
    if incident := find_incident(state.stack):
        return incident
    if state.used:
        raise lost_stack()
    if not trial.settings.local_execution:
        raise HarnessFault(
            "stack_failed", "With AGENTLAB_LOCAL_EXECUTION=0, this lab starts no stack."
        )
    return open_incident(state.stack, live_case(trial.snapshot.case), trial.settings)
