"""The redactor for what one run saves."""

import functools
import json

from sqlalchemy import Connection

from agentlab.core.cases import Case
from agentlab.core.errors import LabError
from agentlab.core.redaction import Redactor
from agentlab.process.environment import passed_on, secrets_among
from agentlab.store.files import get_file
from agentlab.store.records import Header
from agentlab.worlds.registry import world_of


def redactor_for(connection: Connection, run: Header, case: Case) -> Redactor:
    """Hides the values of the variables that the agent and the world get, and known patterns."""
    return redactor_of(_variables(get_file(connection, run.agent_sha256)), case)


def redactor_of(agent_variables: tuple[str, ...], case: Case) -> Redactor:
    try:
        names = [*agent_variables, *world_of(case).variables(case)]
    except LabError:  # A run whose world cannot be loaded must still be sealed.
        names = [*agent_variables]
    return Redactor(secrets_among(passed_on(names)) if names else ())


@functools.lru_cache(maxsize=64)
def _variables(manifest: bytes) -> tuple[str, ...]:
    return tuple(json.loads(manifest)["definition"].get("env", ()))
