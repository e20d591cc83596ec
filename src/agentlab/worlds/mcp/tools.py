"""A server's tools as the lab's own: each call is passed on, and its reply gets an ID to cite."""

import functools
import json
import re
import secrets
import threading
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict

from agentlab.core.attachments import without_media
from agentlab.core.canonical import MAX_DEPTH, canonical, compact, parse_json
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.events import CallOutcome
from agentlab.core.models import Json, Model
from agentlab.core.tools import Forwarded, Tool, names_for_models
from agentlab.core.worlds import CalledOff, Trial
from agentlab.worlds.mcp.setup import Setup

if TYPE_CHECKING:
    from mcp import types

    from agentlab.worlds.mcp.server import Server

MAX_REPLY_BYTES = 1 << 20
MAX_MEDIA_BYTES = 5 << 20
"""Of a whole reply, with its images and other binary content in base64."""

_FITS_A_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)

_starting = threading.Lock()
_servers: dict[str, "Server"] = {}
_listings: dict[str, list["Offered"]] = {}
"""By server, its tools as it listed them. The state holds a redacted copy."""


class Offered(Model):
    """A tool as its server listed it when the trial opened."""

    name: str
    description: str
    input_schema: Json
    read_only: bool


class ServerCall(Model):
    """A call that reached the server, whether or not its reply reached the agent."""

    tool: str
    arguments: Json
    is_error: bool


class State(Model):
    server: str
    """Names the trial's connection, in the one process that holds it."""
    tools: list[Offered]
    calls: tuple[ServerCall, ...] = ()


class Arguments(Model):
    """The server judges its own input, as it does when the lab is not there."""

    model_config = ConfigDict(extra="allow")


class Replies(Model):
    replies: list[Json]
    is_error: bool


def open_server(
    setup: Setup, sources: dict[str, str], names: tuple[str, ...], called_off: CalledOff | None
) -> State:
    key = secrets.token_hex(16)
    try:
        server = _start(key, setup, sources, called_off)
        listed = server.list_tools(names)
        if missing := [name for name in names if name not in listed]:
            raise BadInput(
                "unknown_tool",
                f"The case's MCP server has no tool {missing[0]}.",
                f"It has {', '.join(sorted(listed)[:50]) or 'none'}.",
            )
        _listings[key] = [_offered(server, listed[name]) for name in names]
        return State(server=key, tools=list(map(server.redactor.model, _listings[key])))
    except BaseException:
        close_server(key)
        raise


def close_server(key: str) -> None:
    _listings.pop(key, None)
    if server := _servers.pop(key, None):
        server.close()


def tools(trial: Trial) -> list[Tool]:
    state, names = State.model_validate(trial.state), names_for_models(trial.snapshot.case.tools)
    return [
        Tool(
            name=names[tool.name],
            route=f"/{tool.name if _FITS_A_PATH.fullmatch(tool.name) else names[tool.name]}",
            effect="read" if tool.read_only else "write",
            description=tool.description,
            input=Arguments,
            output=Replies,
            handler=functools.partial(_forward, trial, state, tool, names[tool.name]),
            records_field="replies",
            schema=tool.input_schema,
            listed_as=tool.name,
            external=True,
        )
        for tool in _listings.get(state.server, state.tools)
    ]


def _start(
    key: str, setup: Setup, sources: dict[str, str], called_off: CalledOff | None = None
) -> "Server":
    from agentlab.worlds.mcp.server import Server

    _servers[key] = Server(key, setup, sources, called_off)
    return _servers[key]


def _offered(server: "Server", tool: "types.Tool") -> Offered:
    return Offered(
        name=tool.name,
        description=server.credentials.text(tool.description or ""),
        input_schema=_fit_to_save(server, tool.input_schema, f"a schema for {tool.name}"),
        read_only=bool(tool.annotations and tool.annotations.read_only_hint),
    )


def _forward(
    trial: Trial, state: State, tool: Offered, shown_name: str, given: Arguments
) -> Forwarded:
    name, arguments = tool.name, given.model_extra or {}
    try:
        json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadInput("invalid_input", "MCP cannot carry a lone surrogate.") from None
    with _starting:
        server = _server_of(trial, state)
    result, rejected = server.call(name, arguments)
    record = {"id": f"reply-{secrets.token_hex(5)}", "tool": shown_name}
    said, is_error = _fit_to_save(server, _content(result), "a reply"), result.is_error
    rejected = rejected or _lacks_an_argument(tool, arguments)
    outcome = _effect_of_error(trial, said, rejected) if is_error else None
    if too_much := _over_the_limit(said):
        said, is_error = {"text": f"The call reached the server. {too_much}"}, True
        outcome = outcome if result.is_error else "happened"
    call = ServerCall(tool=name, arguments=arguments, is_error=result.is_error)

    def with_the_call(saved: Json) -> State:
        now = State.model_validate(saved)
        return now.model_copy(update={"calls": (*now.calls, call)})

    return Forwarded(Replies(replies=[record | said], is_error=is_error), with_the_call, outcome)


def _lacks_an_argument(tool: Offered, arguments: Json) -> bool:
    """Servers answer such a call with a tool's error, although the tool never ran."""
    required = tool.input_schema.get("required")
    return isinstance(required, list) and any(str(name) not in arguments for name in required)


def _effect_of_error(trial: Trial, said: Json, rejected: bool) -> CallOutcome | None:
    """What the case or the protocol says that this error means, if either does."""
    known = Setup.model_validate(trial.snapshot.case.setup).error_effects
    text = f"{said['text']} {json.dumps(said.get('data', ''), ensure_ascii=False)}".casefold()
    meanings = {effect for part, effect in known.items() if part.casefold() in text}
    if meanings:
        return meanings.pop() if len(meanings) == 1 else None
    return "did_not_happen" if rejected else None


def _over_the_limit(said: Json) -> str | None:
    text, _ = without_media({"replies": [said]})
    for part, limit in ((text["replies"][0], MAX_REPLY_BYTES), (said, MAX_MEDIA_BYTES)):
        if (size := len(compact(part))) > limit:
            return f"Its reply of {size:,} bytes is over {limit:,}, so none of it is sent."
    return None


def _server_of(trial: Trial, state: State) -> "Server":
    """A person's trial is opened by one process and served by another, which starts it anew."""
    if server := _servers.get(state.server):
        return server
    case = trial.snapshot.case
    setup = Setup.model_validate(case.setup)
    if state.calls and setup.commands:
        raise HarnessFault(
            "server_failed", "The trial's MCP server ended with the lab's process that ran it."
        )
    if not trial.settings.local_execution:
        raise HarnessFault(
            "server_failed", "With AGENTLAB_LOCAL_EXECUTION=0, this lab starts no MCP server."
        )
    return _start(state.server, setup, case.sources)


def _content(result: "types.CallToolResult") -> Json:
    """Servers repeat their structured content as text, so it is kept only where they do not."""
    blocks = [block.model_dump(by_alias=True, exclude_none=True) for block in result.content]
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    said: Json = {"text": text}
    if others := [block for block in blocks if block["type"] != "text"]:
        said["attachments"] = others
    data = result.structured_content
    if data is not None and not _repeats(data, text):
        said["data"] = data
    return said


def _fit_to_save(server: "Server", sent: Json, what: str) -> Json:
    try:
        parse_json(canonical(sent), max_depth=MAX_DEPTH // 2)
    except (ValueError, RecursionError) as error:
        message = f"The case's MCP server sent {what} that cannot be saved: {error}."
        raise HarnessFault("server_failed", server.redactor.text(message)) from None
    redacted: Json = server.credentials.json(sent)
    return redacted


def _repeats(data: Any, text: str) -> bool:
    try:
        return bool(data == {"result": text} or data == parse_json(text))
    except ValueError:
        return False
