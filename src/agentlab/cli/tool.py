"""`agentlab tool`: a trial's tools for an agent in a terminal. It needs no lab of its own."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agentlab.cli.options import AsJson, command_group
from agentlab.core.errors import BadInput, Exit
from agentlab.terminal.output import Line, command, present

app = command_group(
    "Use a trial's tools as its agent, with AGENTLAB_URL and AGENTLAB_TOKEN set.",
    "agentlab tool list",
)

_MAX_BYTES = 1 << 20


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """Show the task, and each tool with the shape of its input.

    Example: agentlab tool list
    """
    from agentlab.agents.via.blocking import Tools

    briefing = Tools.from_environment().briefing
    present(as_json, briefing, [] if as_json else _described(briefing))


@app.command()
def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    given: Annotated[
        str, typer.Argument(metavar="[JSON|@FILE|-]", help="Its input; - reads stdin.")
    ] = "{}",
    as_json: AsJson = False,
) -> int:
    """Call a tool, and print its reply as JSON. A refusal exits 1, and a fault of the lab 3.

    Example: agentlab tool call get_logs '{"deploymentId": "B"}'
    """
    from agentlab.agents.via.blocking import Tools

    arguments = _arguments(given)
    reply = Tools.from_environment("cli").call(tool, arguments)
    present(True, reply.document, [])
    return Exit.HARNESS_FAULT if reply.lab_fault else Exit.FAIL if reply.is_error else Exit.OK


@app.command()
def mcp() -> None:
    """Serve the tools over stdio, for an MCP client that cannot use HTTP.

    Example: agentlab tool mcp
    """
    from agentlab.agents.via.blocking import Tools
    from agentlab.cli.mcp_bridge import serve_stdio

    serve_stdio(Tools.from_environment("mcp"))


def _described(briefing: dict[str, Any]) -> list[Line]:
    from agentlab.gateway.schemas import field_notes, sketch

    lines: list[Line] = [*briefing["task"].splitlines()]
    for tool in briefing["tools"]:
        lines += ["", [(tool["name"], "bold"), f" {sketch(tool['inputSchema'])}"]]
        lines += [f"  {line}" for line in tool["description"].splitlines()]
        lines += [f"  - {note}" for note in field_notes(tool["inputSchema"])]
    return [*lines, "", f"Call one with: {command('tool call TOOL JSON')}"]


def _arguments(given: str) -> dict[str, Any]:
    if given.startswith("@"):
        from agentlab.core.files import read_text

        given = read_text(Path(given[1:]))
    text = sys.stdin.buffer.read(_MAX_BYTES + 1) if given == "-" else given
    if len(text) > _MAX_BYTES:
        raise BadInput("too_large", f"A tool's input may not pass {_MAX_BYTES >> 20} MiB.")
    advice = """Write one object in single quotes, as in '{"deploymentId": "B"}'."""
    try:
        arguments = json.loads(text if text.strip() else "{}", object_pairs_hook=_each_once)
    except (ValueError, RecursionError) as error:
        raise BadInput("invalid_input", f"The input is not usable JSON: {error}.", advice) from None
    if not isinstance(arguments, dict):
        raise BadInput("invalid_input", "The input is not a JSON object.", advice)
    return arguments


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return mapping
