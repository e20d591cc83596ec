"""Serve the workbench, with or without a worker, until Ctrl+C."""

import asyncio
import socket

from agentlab.cli.options import DEFAULT_PORT
from agentlab.cli.signals import stoppable
from agentlab.core.errors import BadInput
from agentlab.gateway.listener import bind, serving, url_of
from agentlab.runner.recording import removing_dead_stacks
from agentlab.runner.recovery import keep_recovering
from agentlab.runner.worker import work_forever
from agentlab.store.lab import Lab
from agentlab.terminal.output import present, say
from agentlab.web.addresses import advertised
from agentlab.web.app import create_app
from agentlab.web.guards import access_for


def bind_preferring_default(port: int | None) -> socket.socket:
    try:
        return bind("127.0.0.1", DEFAULT_PORT if port is None else port)
    except BadInput:
        if port is not None:
            raise
        return bind("127.0.0.1", 0)


def host_workbench(
    lab: Lab,
    listener: socket.socket,
    *,
    concurrency: int,
    as_json: bool,
    host: str = "127.0.0.1",
    landing: str = "/runs",
) -> None:
    url, access = url_of(listener), access_for(lab.settings, host)

    async def keep_up(stop: asyncio.Event) -> None:
        async with serving(create_app(lab, access, stop), listener):
            say([("The workbench is at ", ""), (url + landing, "bold"), " (Ctrl+C stops it)"])
            present(as_json, {"url": url}, [])
            if concurrency and lab.settings.local_execution:
                await work_forever(lab, concurrency=concurrency, stop=stop, say=say)
            elif lab.settings.local_execution:
                async with removing_dead_stacks(lab.settings):
                    await keep_recovering(lab, stop)
            else:
                await keep_recovering(lab, stop)

    with advertised(lab.settings, url):
        stoppable(keep_up)
