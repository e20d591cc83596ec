"""The process that holds a stack between commands: it saves the logs and carries out requests."""

import json
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.files import replace_file
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.core.settings import Settings
from agentlab.stacks.choice import make_runtime
from agentlab.stacks.daemon_client import LogLine, StackClient, StackStatus
from agentlab.stacks.observe import observe, summary
from agentlab.stacks.runtime import Line, Runtime
from agentlab.stacks.spec import load_stack

_SEE_LOGS = "Read `agentlab stack logs`. `agentlab stack reset` lets you start afresh."


class Daemon:
    def __init__(self, client: StackClient) -> None:
        self._client = client
        self._stack = load_stack(client.file)
        self._sources = self._stack.source_hashes()
        self._secrets = self._stack.make_secrets()
        self._redactor = Redactor(self._secrets.values())
        self._made: Runtime | None = None
        self._stage = "start-up"
        self._send: Callable[[Json], None] = lambda _: None

    def answer(self, verb: str, send: Callable[[Json], None]) -> None:
        self._send = send
        verbs = {
            "start": self._start,
            "await": self._await,
            "check": self._check,
            "stop": self._stop,
        }
        try:
            send({"result": self._status(verbs[verb]()).model_dump()})
        except LabError as error:
            message = f"The stack failed at {self._stage}. {self._redactor.text(error.message)}"
            said = [error.code, message, error.next_step or _SEE_LOGS]
            send({"badInput" if isinstance(error, BadInput) else "fault": said})

    @property
    def _runtime(self) -> Runtime:
        if self._made is None:
            raise HarnessFault("stack_failed", "It never came up.")
        return self._made

    def _start(self) -> list[str]:
        self._enter("start-up", f"starting {', '.join(self._stack.spec.services)}")
        client = self._client
        if not client.secrets.exists():
            replace_file(client.secrets, json.dumps(self._secrets).encode(), mode=0o600)
            made = make_runtime(
                client.runtime,
                self._stack,
                self._secrets,
                client.stack,
                client.settings,
                self._progress,
            )
            made.up(self._log, Event())
            self._made = made
        elif self._stack.source_hashes() != self._sources:
            raise BadInput(
                "stack_changed",
                "Its files have changed since it was made.",
                "Run `agentlab stack reset`, which deletes its data, then `agentlab stack up`.",
            )
        for service in self._runtime.identities():
            self._runtime.start(service)
        return []

    def _await(self) -> list[str]:
        """Check the stack, retrying while services that have just started find each other."""
        deadline = time.monotonic() + self._stack.spec.quick_pace.recovery_seconds
        passed = self._services()
        while time.monotonic() < deadline:
            with suppress(HarnessFault):
                return passed + self._requests()
            time.sleep(0.2)
        return passed + self._requests()

    def _check(self) -> list[str]:
        passed = self._services()
        self._stage = "isolation"
        return [*passed, *filter(None, [self._runtime.check_isolation()]), *self._requests()]

    def _stop(self) -> list[str]:
        services = list(self._runtime.identities())[::-1]
        self._enter("stop", f"stopping {', '.join(services)}")
        for service in services:
            self._runtime.stop(service)
        self._runtime.drain()
        return []

    def _services(self) -> list[str]:
        self._stage = "services"
        for service, state in self._states().items():
            if state != "running":
                advice = "`agentlab stack up` starts it again. " if state == "stopped" else ""
                raise HarnessFault("stack_failed", f"{service} is {state}.", advice + _SEE_LOGS)
        return ["Every service is running."]

    def _requests(self) -> list[str]:
        spec, passed = self._stack.spec, []
        for stage, probes in (("checks", spec.checks), ("probes", spec.probes)):
            self._stage = stage
            for probe in probes:
                seen = observe(
                    "check",
                    self._runtime.url,
                    probe.path,
                    bearer=probe.bearer and self._runtime.fill(probe.bearer),
                    seconds=spec.pace.deadline_seconds,
                    redactor=self._redactor,
                )
                if objection := probe.expect.objection(seen.response):
                    said = f"This is not the response it expects: {summary(seen)}. {objection}"
                    raise HarnessFault("stack_failed", said)
                passed.append(summary(seen))
        return passed

    def _states(self) -> dict[str, str]:
        return {service: self._runtime.state(service) for service in self._runtime.identities()}

    def _status(self, passed: list[str]) -> StackStatus:
        return StackStatus(
            app=self._stack.spec.name,
            runtime=self._client.runtime,
            url=self._runtime.url,
            services=self._states(),
            passed=passed,
            secrets_file=str(self._client.secrets),
        )

    def _enter(self, stage: str, what: str) -> None:
        self._stage = stage
        self._progress(f"{stage}: {what}")

    def _progress(self, text: str) -> None:
        self._send({"progress": text})

    def _log(self, line: Line) -> None:
        logged = LogLine(
            service=line.service,
            stream=line.stream,
            timestamp=line.timestamp,
            message=line.redacted(self._redactor),
        )
        with self._client.log.open("ab") as file:
            file.write(compact(logged) + b"\n")


def _send(caller: socket.socket, message: Json) -> None:
    # The work is finished even if the command that asked for it has gone.
    with suppress(OSError):
        caller.sendall(compact(message) + b"\n")


def main(home: Path, image: str, file: Path) -> None:
    """Serve requests until killed. Whoever kills the daemon removes the stack, from its record."""
    client = StackClient(Settings(home=home, sandbox_image=image), file)
    daemon = Daemon(client)
    with socket.create_server(str(client.address), family=socket.AF_UNIX) as listener:
        while True:
            with listener.accept()[0] as caller, caller.makefile("rb") as requests:
                if verb := requests.readline().decode().strip():
                    daemon.answer(verb, partial(_send, caller))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
