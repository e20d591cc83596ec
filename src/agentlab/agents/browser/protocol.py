"""The settings that the lab sends to a browser agent's process, and the evidence it gets back."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from agentlab.core.agents import AppSettings
from agentlab.core.attachments import PNG_SIGNATURE
from agentlab.core.events import Noted
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.redaction import Redactor
from agentlab.llm.meter import ProcessMeter

GAVE_UP = "agentlab: gave up: "
"""The start of the host's last line on stderr, if the adapter or the browser failed."""


class HostSettings(Model):
    """The host's settings. They go by pipe, as the app could read its variables and arguments."""

    url: str
    token: str = Field(repr=False)
    secrets: list[str] = Field(repr=False)
    app: AppSettings
    chromium: str
    home: str
    evidence: str
    model_url: str | None


TRANSCRIPT = "transcript.txt"
MAX_FILES = 20
MAX_BYTES = 4 << 20

_SCREENSHOT = re.compile(r"[a-z0-9][a-z0-9-]{0,79}\.png")
_SECRETS, _PARTIAL = ".secrets", ".partial"


@dataclass(frozen=True)
class EvidenceFolder:
    """The folder of a run's transcript and screenshots.

    The host writes as it goes, so what it had seen is kept however it ends.
    """

    folder: Path

    def note(self, entry: str) -> None:
        self._append(TRANSCRIPT, entry)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._append(_SECRETS, secret)

    def add_screenshot(self, name: str, content: bytes) -> None:
        (self.folder / _PARTIAL).write_bytes(content)
        (self.folder / _PARTIAL).replace(self.folder / f"{name}.png")

    def secrets(self) -> list[str]:
        return (self._read(_SECRETS) or b"").decode(errors="replace").splitlines()

    async def attach(self, meter: ProcessMeter, redactor: Redactor) -> None:
        """Save the valid files with the run. The app, as the same user, could add any file."""
        attached, refused = 0, []
        for name in self._names():
            content = self._allowed(name, redactor) if attached < MAX_FILES else None
            if content is None:
                refused.append(redactor.text(name))
            else:
                await meter.attach(name, content)
                attached += 1
        if refused:
            why = f"not a screenshot or the transcript, or over {MAX_BYTES >> 20} MiB"
            message = f"Not saved with the run ({why}): {listed(refused)}."
            await meter.record(Noted(code="files_left_out", message=message))

    def _names(self) -> list[str]:
        with suppress(OSError):
            names = {path.name for path in self.folder.iterdir()} - {_SECRETS, _PARTIAL}
            return sorted(names, key=lambda name: (name != TRANSCRIPT, name))
        return []

    def _allowed(self, name: str, redactor: Redactor) -> bytes | None:
        if name == TRANSCRIPT and (content := self._read(name)) is not None:
            return redactor.text(content.decode(errors="replace")).encode()
        if _SCREENSHOT.fullmatch(name) and (content := self._read(name)):
            return content if content.startswith(PNG_SIGNATURE) else None
        return None

    def _read(self, name: str) -> bytes | None:
        """Read a file, or return None if it is a link of either kind, a pipe or too large."""
        if self.folder.is_symlink():
            return None
        with suppress(OSError):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(
                self.folder / name, "rb", opener=lambda path, _: os.open(path, flags)
            ) as file:
                seen = os.fstat(file.fileno())
                if stat.S_ISREG(seen.st_mode) and seen.st_nlink == 1 and seen.st_size <= MAX_BYTES:
                    return file.read(MAX_BYTES)
        return None

    def _append(self, name: str, line: str) -> None:
        with (self.folder / name).open("a", encoding="utf-8", errors="replace") as file:
            print(line, file=file)
