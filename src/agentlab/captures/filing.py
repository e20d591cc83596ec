"""Filing a capture's evidence in its two indexes, and keeping those of a large one on disk."""

import contextlib
import functools
import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from agentlab.captures.filters import LogGroup, RequestGroup, message_text, path_text
from agentlab.captures.index import Index
from agentlab.captures.manifest import Artifact
from agentlab.captures.scan import Logged, scan_evidence
from agentlab.contracts.captures import HttpObservation, Watch
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.levels import level_named

WORTH_KEEPING_BYTES = 4 << 20
FORMAT = 2
"""Raise it whenever an index would come out differently. Those of other formats are not read."""

_PLAIN_DATA = {
    ("array", "array"),
    ("array", "_array_reconstructor"),
    (Index.__module__, "Index"),
    (Index.__module__, "_Block"),
    (LogGroup.__module__, "LogGroup"),
    (LogGroup.__module__, "RequestGroup"),
    (__name__, "Filed"),
}


@dataclass
class Filed:
    logs: Index[LogGroup] = field(default_factory=Index)
    observations: Index[RequestGroup] = field(default_factory=Index)
    failed_until: int | None = None
    """When the last failure ended, among the requests that the manifest watches."""


def file_evidence(file: IO[bytes], watch: Watch) -> tuple[Filed, Artifact]:
    filed = Filed()

    def add(record: HttpObservation | Logged, offset: int, line: bytes) -> None:
        if isinstance(record, Logged):
            source = _log_group(record.service, record.level)
            filed.logs.add(record.id, offset, line, record.at, source, message_text(record.message))
            return
        result, at = watch.result_of(record), nanoseconds(record.started_at)
        group = RequestGroup(record.response.status if record.response else None, result)
        filed.observations.add(record.id, offset, line, at, group, path_text(record.path))
        if result in ("server-error", "no-response"):
            over = nanoseconds(record.over_at)
            filed.failed_until = max(over, filed.failed_until or over)

    return filed, scan_evidence(file, add)


@functools.lru_cache(maxsize=1024)
def _log_group(service: str, level: str | None) -> LogGroup:
    return LogGroup(service, level_named(level))


def keep(filed: Filed, path: Path) -> None:
    """Only a saving of time, so a full or read-only disk is no error."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            with Path(staging, "index").open("wb") as file:
                pickle.dump(filed, file, protocol=5)
            Path(file.name).replace(path)


def kept(path: Path) -> Filed | None:
    """None if there is none, or it is damaged in any way."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        found = _OnlyPlainData(file).load()
        return found if isinstance(found, Filed) else None
    return None


class _OnlyPlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLAIN_DATA:
            raise pickle.UnpicklingError(f"an index holds no {module}.{name}")
        return super().find_class(module, name)
