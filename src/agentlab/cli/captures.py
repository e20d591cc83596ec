"""`agentlab capture`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentlab.cli.options import AsJson, RuntimeOption, StackOption, command_group
from agentlab.core.errors import Exit
from agentlab.core.phrases import counted
from agentlab.terminal.output import Line, Styled, columns, command, heading, present, say, status

if TYPE_CHECKING:
    from agentlab.captures.library import Library


def import_files(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Log or HAR files, folders, or - for stdin."),
    ],
    name: Annotated[
        str | None, typer.Option(metavar="APP", help="The application, as its tools are named.")
    ] = None,
    service: Annotated[
        str | None,
        typer.Option(metavar="S", help="For lines that name none. Else the file's name."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="TZ", help="For times with no zone, as Europe/Berlin.")
    ] = None,
    year: Annotated[
        int | None, typer.Option(metavar="Y", help="Of the first date that has no year.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 03/04/2025.")
    ] = None,
    redact: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Also hide this. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a capture from your own logs and HAR files.

    Example: agentlab capture import api.log checkout.har --name shop
    """
    from agentlab.captures.importing.entries import Options
    from agentlab.captures.importing.files import sources_at
    from agentlab.captures.importing.importer import import_capture
    from agentlab.core.settings import load_settings

    options = Options(
        name=name,
        service=service,
        timezone=timezone,
        year=year,
        date_order=date_order,
        redact=tuple(redact or ()),
    )
    made = import_capture(load_settings().captures, sources_at(files), options, say)
    rows: list[list[str | Styled]] = [
        [
            each.name,
            ", ".join(each.formats),
            *(f"{count:,}" for count in (each.logs, each.untimed, each.observations)),
            each.started_at or "",
            each.ended_at or "",
        ]
        for each in made.files
    ]
    hidden = ", ".join(f"{kind} {count:,}" for kind, count in made.redactions.items())
    counts = f"{counted(made.logs, 'log record')} and {counted(made.observations, 'request')}"
    lines: list[Line] = [
        *columns([heading("FILE", "FORMAT", "LOGS", "UNTIMED", "REQUESTS", "FROM", "TO"), *rows]),
        "",
        *(f"Warning: {warning}" for warning in made.warnings),
        f"Redacted: {hidden or 'nothing'}.",
        f"Capture {made.capture_id} of {made.app} holds {counts}.",
        f"Next: {command(f'case new NAME --capture {made.capture_id}')}",
    ]
    present(as_json, made, lines)


app = command_group("Record or import outages, and read them.", "agentlab capture record --quick")

CaptureId = Annotated[str, typer.Argument(metavar="ID", help="See `capture list`.")]


@app.command()
def record(
    quick: Annotated[bool, typer.Option("--quick", help="Take under 20 s.")] = False,
    fault: Annotated[str | None, typer.Option(metavar="F", help="One of the stack's.")] = None,
    runtime: RuntimeOption = None,
    stack: StackOption = None,
    as_json: AsJson = False,
) -> int:
    """Start a real service, break it, restore it, and record what an outsider sees.

    Example: agentlab capture record --quick
    """
    import functools

    from agentlab.captures.recording import recorder
    from agentlab.cli.signals import in_thread, stoppable
    from agentlab.core.settings import load_settings

    begin = functools.partial(
        recorder.record,
        load_settings(),
        quick=quick,
        fault=fault,
        runtime=runtime,
        stack_file=stack,
        progress=say,
    )
    made, signalled = stoppable(lambda stop: in_thread(lambda flag: begin(cancel=flag), stop))
    words = {True: "pass", False: "fail", None: "not_evaluated"}
    rows: list[list[str | Styled]] = [
        [name, status(words[check.passed]), check.detail] for name, check in made.outcomes.items()
    ]
    counts = f"{made.observations:,} requests and {made.logs:,} log lines"
    lines = ["", *columns(rows), "", f"Capture {made.capture_id} is {made.status}: {counts}."]
    if made.status == "completed":
        lines.append(f"Next: {command(f'run --capture {made.capture_id}')}")
    present(as_json, made, lines)
    if signalled and made.status == "cancelled":
        return signalled
    return Exit.OK if made.ok else Exit.HARNESS_FAULT


app.command("import")(import_files)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the captures, each verified as a run would read it.

    Example: agentlab capture list
    """
    found = _library().summaries()
    rows: list[list[str | Styled]] = [
        [
            each.capture_id,
            each.app or "",
            status(each.status or "fail", each.status or "invalid"),
            "" if each.observations is None else f"{each.observations:,}",
            "" if each.logs is None else f"{each.logs:,}",
            each.reason or ("Bundled." if each.bundled else ""),
        ]
        for each in found
    ]
    header = heading("CAPTURE", "APP", "STATUS", "REQUESTS", "LOGS", "")
    present(as_json, {"captures": found}, columns([header, *rows]))


@app.command()
def verify(capture_id: CaptureId, as_json: AsJson = False) -> None:
    """Check a capture's hashes, counts, records and IDs.

    Example: agentlab capture verify 20260102T030405Z-a1b2c3
    """
    library = _library()
    capture = library.verify(capture_id)
    summary = library.summary(capture_id)
    counts = " and ".join(
        [counted(len(capture.observations), "request"), counted(len(capture.logs), "log line")]
    )
    lines = [f"Capture {capture.id} is intact: {counts}.", *filter(None, [summary.reason])]
    present(as_json, {**summary.model_dump(), "ok": True, "sha256": capture.pins}, lines)


@app.command()
def read(capture_id: CaptureId, as_json: AsJson = False) -> None:
    """Read every record back through the tools that agents use.

    Example: agentlab capture read 20260102T030405Z-a1b2c3
    """
    from agentlab.captures.queries import read_back
    from agentlab.reports.narration import record_line

    found = read_back(_library().open(capture_id))
    lines: list[Line] = [
        [
            (record["id"], "dim"),
            f"  {record.get('startedAt') or record['timestamp']}  ",
            record_line(record),
        ]
        for record in (*found.observations, *found.logs)
    ]
    lines += [
        f"{each.id} is too large for a page ({each.bytes:,} bytes)." for each in found.oversized
    ]
    present(as_json, found, lines)


@app.command()
def recover(as_json: AsJson = False) -> None:
    """Clean up after a killed import or recording, and mark the recording interrupted.

    Example: agentlab capture recover
    """
    from agentlab.captures.library import remove_abandoned
    from agentlab.captures.recording import recovery
    from agentlab.core.settings import load_settings

    settings = load_settings()
    removed = remove_abandoned(settings.captures)
    marked = recovery.recover(settings, say)
    lines = [f"Capture {capture_id} is marked interrupted." for capture_id in marked]
    if removed:
        lines.append(f"Removed what {counted(removed, 'killed import')} had written.")
    present(as_json, {"interrupted": marked}, lines or ["There was nothing to recover."])


def _library() -> "Library":
    from agentlab.captures.library import Library, remove_abandoned
    from agentlab.core.settings import load_settings

    home = load_settings().captures
    remove_abandoned(home)
    return Library(home)
