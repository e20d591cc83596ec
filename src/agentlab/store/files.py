"""Files kept by their hash: case snapshots, and agents with everything that they name."""

import json
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, func, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.core.agents import Agent, AgentDefinition, Origin
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Tampered
from agentlab.core.files import as_bytes, as_text
from agentlab.store.tables import agent_versions, files, one_of

_PUT = insert(files).on_conflict_do_nothing()
_MOST_REMEMBERED = 512
_LARGEST_REMEMBERED = 64 * 1024
_checked: dict[str, bytes] = {}


def put_files(connection: Connection, contents: Iterable[bytes]) -> None:
    """Store files by their hash.

    Writers cannot deadlock if each gives all its new files at once, since they are sorted.
    """
    for digest, content in sorted({sha256(content): content for content in contents}.items()):
        connection.execute(_PUT, {"sha256": digest, "content": content})


def fetch_files(connection: Connection, digests: Iterable[str]) -> dict[str, bytes]:
    """Fetch whatever is stored under these hashes, without checking it."""
    if not (wanted := list(digests)):
        return {}
    found = connection.execute(select(files).where(one_of(files.c.sha256, wanted)))
    return {row.sha256: row.content or b"" for row in found}


def get_file(connection: Connection, digest: str) -> bytes:
    """Fetch a file and check its hash. Small files are cached, since they never change."""
    if (content := _checked.get(digest)) is not None:
        return content
    content = fetch_files(connection, [digest]).get(digest)
    if content is None or sha256(content) != digest:
        raise Tampered("seal_mismatch", f"Stored file {digest[:12]} no longer matches its hash.")
    if len(content) <= _LARGEST_REMEMBERED:
        if len(_checked) >= _MOST_REMEMBERED:
            _checked.clear()
        _checked[digest] = content
    return content


def put_agent(connection: Connection, agent: Agent) -> None:
    put_agents(connection, [agent])


def put_agents(
    connection: Connection, agents: Sequence[Agent], *, beside: Iterable[bytes] = ()
) -> None:
    """Store agents with their files, and any other files `beside` them.

    Every writer takes its files first and its versions second, each in order of hash.
    """
    named = [as_bytes(text) for agent in agents for text in agent.files.values()]
    put_files(connection, [*beside, *named, *(agent.manifest for agent in agents)])
    for agent in sorted(agents, key=lambda agent: agent.ref.sha256):
        ref = agent.ref
        register_agent(connection, ref.name, ref.sha256, agent.origin, on_disk=agent.as_on_disk)


def register_agent(
    connection: Connection, name: str, digest: str, origin: Origin | None = None, *, on_disk: bool
) -> None:
    seen: dict[str, object] = {"on_disk_at": func.clock_timestamp()} if on_disk else {}
    seen |= {"origin": canonical(origin)} if origin else {}
    row = insert(agent_versions).values(sha256=digest, name=name, **seen)
    if origin and (origin.isolated or origin.blind):  # Only for that repair's own runs.
        seen["origin"] = func.coalesce(agent_versions.c.origin, row.excluded.origin)
    connection.execute(
        row.on_conflict_do_update(index_elements=["sha256"], set_=seen)
        if seen
        else row.on_conflict_do_nothing()
    )


def get_agent(connection: Connection, digest: str) -> Agent:
    manifest = json.loads(get_file(connection, digest))
    return Agent(
        definition=AgentDefinition.model_validate(manifest["definition"]),
        files={
            name: as_text(get_file(connection, each)) for name, each in manifest["files"].items()
        },
    )


def recall_agent(connection: Connection, digest: str) -> Agent:
    """Load an agent with the origin that this lab last read it from, if it has one."""
    stored = agent_versions.c
    saved = connection.scalar(select(stored.origin).where(stored.sha256 == digest))
    origin = Origin.model_validate(json.loads(saved)) if saved else None
    return get_agent(connection, digest).model_copy(update={"as_on_disk": False, "origin": origin})
