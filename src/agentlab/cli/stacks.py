"""`agentlab stack`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, RuntimeOption, StackOption, command_group
from agentlab.core.errors import BadInput
from agentlab.terminal.output import Line, present, say

if TYPE_CHECKING:
    from agentlab.stacks.choice import RuntimeName
    from agentlab.stacks.daemon_client import LogLine, StackClient

app = command_group(
    "Run an application by hand, as a recording would start it.", "agentlab stack up"
)


@app.command()
def up(runtime: RuntimeOption = None, stack: StackOption = None, as_json: AsJson = False) -> None:
    """Start a stack, or start a stopped one again, and leave it running.

    Example: agentlab stack up --stack examples/stack/stack.toml
    """
    now = _client(stack, runtime).up(say)
    lines = [f"{now.app} is up at {now.url}", f"Its secrets are in {now.secrets_file}"]
    present(as_json, now, [*now.passed, "", *lines])


@app.command()
def check(
    runtime: RuntimeOption = None, stack: StackOption = None, as_json: AsJson = False
) -> None:
    """Check a running stack's services, isolation and responses. Nothing is restarted.

    Example: agentlab stack check
    """
    now = _client(stack, runtime).check(say)
    present(as_json, now, [*now.passed, "", f"{now.app} is healthy at {now.url}"])


@app.command()
def logs(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until Ctrl+C.")] = False,
    runtime: RuntimeOption = None,
    stack: StackOption = None,
    as_json: AsJson = False,
) -> None:
    """Print what a stack's services have logged, without its secrets.

    Example: agentlab stack logs --follow
    """
    if follow and as_json:
        raise BadInput("usage", "A log that is followed is never one document.", "Drop `--json`.")
    found = _client(stack, runtime).logs(follow=follow)
    if as_json:
        present(True, {"logs": list(found)}, [])
    for logged in found:
        present(False, None, [_line(logged)])


@app.command()
def stop(runtime: RuntimeOption = None, stack: StackOption = None, as_json: AsJson = False) -> None:
    """Stop a stack's services and keep their data.

    Example: agentlab stack stop
    """
    now = _client(stack, runtime).stop(say)
    present(as_json, now, [f"{now.app} is stopped. Its data stays until it is reset."])


@app.command()
def reset(
    runtime: RuntimeOption = None, stack: StackOption = None, as_json: AsJson = False
) -> None:
    """Remove all that `stack up` made, its data included, and nothing else.

    Example: agentlab stack reset
    """
    removed = _client(stack, runtime).reset(say)
    line = "The stack and its data are removed." if removed else "There was no stack to remove."
    present(as_json, {"removed": removed}, [line])


def _client(stack: Path | None, runtime: "RuntimeName | None") -> "StackClient":
    from agentlab.core.settings import load_settings
    from agentlab.stacks.choice import stack_path
    from agentlab.stacks.daemon_client import StackClient

    return StackClient(load_settings(), stack_path(stack), runtime)


def _line(logged: "LogLine") -> Line:
    return [(f"{logged.timestamp}  {logged.service}  ", "dim"), logged.message]
