"""Commands that end by serving the workbench."""

from typing import Annotated

import typer

from agentlab.cli.options import (
    DEFAULT_PORT,
    AsJson,
    BaseUrl,
    Concurrency,
    ModelOption,
    not_blank,
    the_lab,
)
from agentlab.terminal.output import present

Port = Annotated[int, typer.Option(min=0, max=65_535, metavar="N", help="0 picks a free one.")]


def serve(
    host: Annotated[
        str, typer.Option(metavar="H", callback=not_blank, help="The address to listen on.")
    ] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    as_json: AsJson = False,
) -> None:
    """Serve the workbench and the tool routes, with no worker.

    Example: agentlab serve --port 8080
    """
    from agentlab.cli.workbench import host_workbench
    from agentlab.core.settings import load_settings
    from agentlab.gateway.listener import bind
    from agentlab.web.guards import access_for

    access_for(load_settings(), host)
    with bind(host, port) as listener:
        host_workbench(the_lab(), listener, concurrency=0, as_json=as_json, host=host)


def up(port: Port = DEFAULT_PORT, concurrency: Concurrency = 4, as_json: AsJson = False) -> None:
    """Start the database, the workbench and one worker.

    Example: agentlab up
    """
    from agentlab.cli.workbench import host_workbench
    from agentlab.gateway.listener import bind

    with bind("127.0.0.1", port) as listener:
        host_workbench(the_lab(), listener, concurrency=concurrency, as_json=as_json)


def demo(
    model: ModelOption = None,
    base_url: BaseUrl = None,
    no_serve: Annotated[bool, typer.Option("--no-serve", help="Stop at the verdicts.")] = False,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65_535, metavar="N", help=f"Default: {DEFAULT_PORT}, if free."),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Watch the lab find a double refund, and record a real outage.

    A --model investigates the outage too.

    Example: agentlab demo
    """
    from contextlib import ExitStack

    from agentlab.cli.demo.outage import investigators
    from agentlab.cli.demo.story import demonstrate
    from agentlab.cli.signals import stoppable
    from agentlab.cli.workbench import bind_preferring_default, host_workbench

    agents = investigators(model, base_url)
    with ExitStack() as stack:
        listener = None if no_serve else stack.enter_context(bind_preferring_default(port))
        lab = the_lab()
        shown, signalled = stoppable(lambda stop: demonstrate(lab, agents, stop))
        present(as_json, shown.document, shown.lines())
        if listener and shown.comparison and not signalled:
            landing = f"/explorations/{shown.exploration.id}"
            host_workbench(lab, listener, concurrency=4, as_json=False, landing=landing)
    return signalled or shown.exit_code
