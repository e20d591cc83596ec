"""Run an import from start to end. The capture appears whole, or not at all."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from agentlab.captures.importing.entries import FileSummary, Imported, Options, Unreadable
from agentlab.captures.importing.files import STDIN, SizeLimit, Source, Text, unpacked
from agentlab.captures.importing.formats import records_of
from agentlab.captures.importing.times import TimeParser, Years, zone_named
from agentlab.captures.importing.writing import BatchRedactor, Writer
from agentlab.captures.library import staging_folder
from agentlab.captures.manifest import (
    APP_NAME,
    CONTROLLER,
    EVIDENCE,
    Artifact,
    CaptureSettings,
    Manifest,
    Window,
)
from agentlab.captures.recording.draft import save_manifest
from agentlab.core.canonical import sha256
from agentlab.core.captures import Watch
from agentlab.core.errors import BadInput
from agentlab.core.instants import nanoseconds, now
from agentlab.core.phrases import counted, listed

DEFAULT_APP = "app"

_LOOK_AHEAD = 32 << 20
_PROGRESS_SECONDS = 2


def import_capture(
    captures: Path,
    sources: Sequence[Source],
    options: Options,
    progress: Callable[[str], None] = lambda _: None,
) -> Imported:
    job = _Import(options, progress)
    job.measure(sources)
    capture_id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
    with staging_folder(captures) as staging:
        (folder := staging / capture_id).mkdir()
        with (folder / EVIDENCE).open("wb", buffering=1 << 20) as file:
            writer = Writer(file, job.redactor)
            files = [summary for source in sources if (summary := job.read(source, writer))]
            file.flush()
            os.fsync(file.fileno())
        if not files:
            names = listed([source.name for source in sources]) or "The folder"
            raise BadInput(
                "empty_input",
                f"{names} {'are' if len(sources) > 1 else 'is'} empty: "
                "no log record or request was found.",
                "Give a log file or a HAR, or a folder that holds some.",
            )
        made = Imported(
            capture_id=capture_id,
            app=job.app,
            logs=sum(each.logs for each in files),
            observations=sum(each.observations for each in files),
            untimed=sum(each.untimed for each in files),
            warnings=job.warnings,
            files=files,
            redactions=dict(job.redactor.counts),
        )
        (folder / CONTROLLER).touch()
        save_manifest(folder, _manifest(made, options, writer.artifact))
        folder.rename(captures / capture_id)
    return made


class _Import:
    """The state that the files of one import share."""

    def __init__(self, options: Options, progress: Callable[[str], None]) -> None:
        self.app = _app_name(options.name)
        self.redactor = BatchRedactor(options.redact)
        if options.year is not None and not 1970 <= options.year <= 2200:
            raise BadInput("invalid_input", f"{options.year} is not a year.", "Write it as 2025.")
        self._options, self._progress = options, progress
        self._zone = zone_named(options.timezone.strip()) if options.timezone else None
        self._size_limit = SizeLimit()
        self._years: dict[tuple[Path, str | None], Years] = {}
        self._warned: dict[str, dict[str, None]] = {}
        self._reported = time.monotonic()

    @property
    def warnings(self) -> list[str]:
        return [f"{listed(list(names))}: {what}" for what, names in self._warned.items()]

    def measure(self, sources: Sequence[Source]) -> None:
        size_limit = SizeLimit()
        for source in sources:
            if source.rereadable:
                with self._naming(source, lambda: 0), source.open() as file:
                    size_limit.measure(file)

    def read(self, source: Source, writer: Writer) -> FileSummary | None:
        """Write one file's records and return its summary, or None if the file is skipped."""
        name = self.redactor.text(source.name)
        named = None if source.name == STDIN else source.service
        family = Path(source.name).parent, named
        years = self._years.setdefault(family, Years(self._options.year))

        def warn(what: str) -> None:
            if name not in self._warned.get(what, ()):
                self._warned.setdefault(self.redactor.text(what), {})[name] = None

        with self._naming(source, lambda: text.line), source.open() as file:
            text = Text(self._reporting(name, unpacked(file, self._size_limit)), warn)
            time_parser = TimeParser(
                self._options, self._zone, years, lambda: text.around(_LOOK_AHEAD), warn
            )
            service = self._options.service or named or self.app
            cut_before = writer.cut
            summary = writer.write(name, service, records_of(text, time_parser))
            if cut := writer.cut - cut_before:
                warn(
                    f"{counted(cut, 'record')} over 1 MB cut to that size, and marked as truncated."
                )
            if summary.untimed:
                warn(f"{counted(summary.untimed, 'record')} kept with no time.")
            if summary.formats:
                return summary
            warn("Skipped, because it is empty.")
        return None

    @contextmanager
    def _naming(self, source: Source, line: Callable[[], int]) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            name = self.redactor.text(source.name)
            if error.code == "binary_input" and source.in_folder:
                self._warned.setdefault("Skipped, because it is not text.", {})[name] = None
                return
            where = f" (near line {line():,})" if line() else ""
            raise BadInput(error.code, f"{name} {error.message}{where}.", error.next_step) from None

    def _reporting(self, name: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if time.monotonic() - self._reported > _PROGRESS_SECONDS:
                self._reported = time.monotonic()
                self._progress(f"reading {name}: {self._size_limit.used >> 20:,} MB so far")
            yield piece


def _app_name(given: str | None) -> str:
    name = re.sub(r"[ _.]+", "-", (given or DEFAULT_APP).strip().lower())
    if not re.fullmatch(APP_NAME, name):
        raise BadInput(
            "invalid_input",
            f"{name[:60]!r} cannot name an application, as it becomes part of the tools' names.",
            "Use up to 31 letters, digits and hyphens, starting with a letter.",
        )
    return name


def _manifest(made: Imported, options: Options, evidence: Artifact) -> Manifest:
    """Build the manifest, without the user's own patterns: one may be the secret itself."""
    times = [at for each in made.files for at in (each.started_at, each.ended_at) if at] or [now()]
    how = options.model_dump(include={"timezone", "year", "date_order"})
    nothing = Artifact(sha256=sha256(b""), bytes=0, records=0, invalid_lines=0)
    return Manifest(
        capture_id=made.capture_id,
        app=made.app,
        status="completed",
        settings=CaptureSettings.model_validate({"watch": Watch(path="*"), **how}),
        window=Window(started_at=min(times, key=nanoseconds), ended_at=max(times, key=nanoseconds)),
        outcomes={},
        cleanup={},
        environment={"importedFiles": len(made.files)},
        redactions=made.redactions,
        artifacts={EVIDENCE: evidence, CONTROLLER: nothing},
        warnings=made.warnings[:1000],
        logs=made.logs,
    )
