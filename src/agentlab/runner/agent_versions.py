"""Find an earlier version of an agent: `NAME@previous`, `NAME@HASH` or `PATH@git:REV`."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import Connection, exists, func, select, true

from agentlab.agents.process.old_versions import as_it_was, files_it_may_read, not_as_it_was
from agentlab.catalogue.agents import INVESTIGATOR, find_agent, find_committed
from agentlab.core.agents import Agent
from agentlab.core.errors import BadInput
from agentlab.core.phrases import listed
from agentlab.store.files import recall_agent
from agentlab.store.lab import Lab
from agentlab.store.tables import agent_versions, runs

_VERSIONED = re.compile(r"(.+?)@(previous|git:.*|[0-9a-f]{4,64})")
_DATED_MODEL = re.compile(r"[a-z-]+:[^@]+@[0-9]+")
"""Some providers' own names for a model end in `@20250929`, which is not a hash."""


def version_in(name: str) -> str | None:
    match = _versioned(name)
    return match[2] if match else None


def agent_named(
    name: str | None,
    open_lab: Callable[[], Lab],
    *,
    model: str | None = None,
    base_url: str | None = None,
) -> Agent:
    """Find the agent of this name, which may include a version.

    The lab is opened only for a stored version, so other mistakes need no database.
    """
    match = _versioned(name or "")
    if match is None:
        return find_agent(name, model=model, base_url=base_url)
    if model or base_url:
        raise BadInput(
            "invalid_agent",
            f"{name} is one exact version, so --model and --base-url do not apply to it.",
        )
    base, version = match.groups()
    if version.startswith("git:"):
        return as_it_was(find_committed(base, version.removeprefix("git:")), match[0])
    with open_lab().database.reading() as connection:
        if version == "previous":
            digest = _previous(connection, find_agent(base))
        else:
            digest = _by_hash(connection, _own_name(base), version)
        agent = as_it_was(recall_agent(connection, digest), match[0])
        if edited := _edited_since(connection, agent):
            raise not_as_it_was(
                match[0],
                f"it may read {listed(edited)}, which it does not store, and which has changed",
                "Compare with a commit, as in NAME@git:main. Add such files to `files`, so that "
                "later versions store them.",
            )
        return agent


def _edited_since(connection: Connection, agent: Agent) -> list[str]:
    """List the files that an agent may read, and that changed after it was stored.

    A file that was last written during a run is the agent's own output, and is no edit.
    """
    origin, stored = agent.origin, agent_versions.c
    if origin is None or origin.from_commit or agent.isolated or not agent.definition.runs_code:
        return []
    read_at = connection.scalar(select(stored.on_disk_at).where(stored.sha256 == agent.ref.sha256))
    edited = set()
    for path in files_it_may_read(agent) if read_at else ():
        at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        during = (runs.c.started_at <= at) & (func.coalesce(runs.c.finished_at, at) >= at)
        if at > read_at and not connection.scalar(select(exists().where(during))):
            edited.add(os.path.relpath(path, origin.folder))
    return sorted(edited)


def _versioned(name: str) -> re.Match[str] | None:
    return None if _DATED_MODEL.fullmatch(name) else _VERSIONED.fullmatch(name)


def _own_name(base: str) -> str:
    """Return the name of the agent that a path defines, or `base` if it has no file."""
    with suppress(BadInput):
        return find_agent(base).definition.name
    return base


def _previous(connection: Connection, current: Agent) -> str:
    """Find the version that was last run from disk, other than the one that is there now."""
    ref, stored = current.ref, agent_versions.c
    if ref.name == INVESTIGATOR:
        raise BadInput(
            "invalid_agent",
            "@previous needs an agent file, and a model on the bundled instructions has none.",
            "Make one with `agentlab agent new NAME --model M`.",
        )
    digest = connection.scalar(
        select(stored.sha256)
        .where(stored.name == ref.name, stored.sha256 != ref.sha256, stored.on_disk_at.is_not(None))
        # The user's file may share its name with a bundled agent, which has no origin.
        .where(stored.origin.is_not(None) if current.origin else true())
        .order_by(stored.on_disk_at.desc())
        .limit(1)
    )
    if digest is None:
        raise BadInput(
            "unknown_agent",
            f"No earlier version of {ref.name} has been run in this lab as its file had it.",
            "Run it once, with no --model or --base-url, before you edit it. Or name a commit, "
            "as in NAME@git:main.",
        )
    return str(digest)


def _by_hash(connection: Connection, name: str, prefix: str) -> str:
    stored = agent_versions.c
    known = select(stored.sha256).where(stored.name == name).order_by(stored.on_disk_at.desc())
    digests: list[str] = list(connection.scalars(known)) if name.isprintable() else []
    match [digest for digest in digests if digest.startswith(prefix)]:
        case [only]:
            return only
        case []:
            others = ", ".join(digest[:12] for digest in digests[:5])
            hint = f"It has {others}." if others else "None is stored until the agent is run."
            raise BadInput("unknown_agent", f"{name} has no version {prefix}.", hint)
    raise BadInput(
        "ambiguous_id", f"Several versions of {name} begin {prefix}.", "Give more of it."
    )
