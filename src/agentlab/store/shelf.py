"""A run's own files, kept by hash beside its events."""

from dataclasses import dataclass

from sqlalchemy import Connection

from agentlab.contracts.canonical import sha256
from agentlab.contracts.events import Attached
from agentlab.store.files import get_file, put_files
from agentlab.store.runs import append_event


@dataclass(frozen=True)
class RunShelf:
    connection: Connection
    run_id: str

    def put(self, content: bytes) -> str:
        put_files(self.connection, [content])
        return sha256(content)

    def get(self, sha256: str) -> bytes:
        return get_file(self.connection, sha256)

    def attach(self, name: str, content: bytes) -> None:
        event = Attached(name=name, sha256=self.put(content), bytes=len(content))
        append_event(self.connection, self.run_id, event)
