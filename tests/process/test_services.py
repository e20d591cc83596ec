"""Starting a local service under the supervisor, and saying why one is not ready."""

import asyncio
import sys
import uuid
from threading import Event

import pytest

from agentlab.process.output import OutputBuffer
from agentlab.process.services import (
    Cancelled,
    NotReady,
    accepts_connections,
    after_printing,
    free_ports,
    wait_until_ready,
)
from agentlab.process.supervisor import Launch, running, supervised
from tests.support.commands import PATIENCE

LISTEN = "import socket, time; s = socket.create_server(('127.0.0.1', {})); time.sleep(600)"


def python(code, folder):
    return Launch([sys.executable, "-ISc", code], folder, {"MARK": uuid.uuid4().hex}, "MARK")


def await_port(port, child):
    wait_until_ready(lambda: accepts_connections(port), child.poll, PATIENCE, Event())


def test_a_service_started_from_a_thread_listens_until_its_block_ends(tmp_path):
    port = free_ports(["web"])["web"]

    with supervised(python(LISTEN.format(port), tmp_path), print, print) as child:
        await_port(port, child)

    assert child.status is None and not accepts_connections(port)


def test_a_service_started_from_the_event_loop_listens_until_its_block_ends(tmp_path):
    port = free_ports(["web"])["web"]

    async def main():
        async with running(
            python(LISTEN.format(port), tmp_path), OutputBuffer(), OutputBuffer()
        ) as process:
            await asyncio.to_thread(await_port, port, process.child)

    asyncio.run(main())

    assert not accepts_connections(port)


def test_a_service_that_exits_gives_its_status_and_all_its_output(tmp_path):
    launch, printed = python("raise SystemExit('no database')", tmp_path), bytearray()

    with (
        pytest.raises(NotReady, match="exited with status 1"),
        supervised(launch, printed.extend, printed.extend) as child,
    ):
        wait_until_ready(lambda: False, child.poll, PATIENCE, Event())

    assert printed == b"no database\n"


def test_the_wait_for_a_service_ends_at_its_limit_or_on_a_cancel():
    with pytest.raises(NotReady, match="was not ready after 0 s"):
        wait_until_ready(lambda: False, lambda: None, 0, cancel := Event())
    cancel.set()
    with pytest.raises(Cancelled):
        wait_until_ready(lambda: False, lambda: None, PATIENCE, cancel)


@pytest.mark.parametrize(
    ("output", "sentence"),
    [
        (" \n", "It failed."),
        ("a\nb\r\n\n  c\nd\nd\n", 'It failed, after printing "b | c | d".'),
        ("a " * 140 + "f0" * 24 + "\nb", f'It failed, after printing "{"a " * 140}[...] | b".'),
    ],
    ids=["silent", "last three that differ", "a secret is never cut in two"],
)
def test_the_last_lines_are_quoted_briefly(output, sentence):
    assert after_printing("It failed", output) == sentence
