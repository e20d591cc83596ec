"""`agentlab capture`."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.importing import import_files
from agentlab.cli.options import AsJson, RuntimeOption, StackOption, group
from agentlab.cli.terminal import Line, Styled, columns, command, heading, present, say, status
from agentlab.contracts.errors import Exit
from agentlab.contracts.phrases import counted

if TYPE_CHECKING:
    from agentlab.captures.library import Library

app = group("Record or import outages, and read them.", "agentlab capture record --quick")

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
    from agentlab.contracts.settings import load_settings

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
    from agentlab.runs.narration import record_line
    from agentlab.worlds.recording.readback import read_back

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
    from agentlab.captures.recording import recovery
    from agentlab.captures.staging import remove_abandoned
    from agentlab.contracts.settings import load_settings

    settings = load_settings()
    removed = remove_abandoned(settings.captures)
    marked = recovery.recover(settings, say)
    lines = [f"Capture {capture_id} is marked interrupted." for capture_id in marked]
    if removed:
        lines.append(f"Removed what {counted(removed, 'killed import')} had written.")
    present(as_json, {"interrupted": marked}, lines or ["There was nothing to recover."])


def _library() -> "Library":
    from agentlab.captures.library import Library
    from agentlab.captures.staging import remove_abandoned
    from agentlab.contracts.settings import load_settings

    home = load_settings().captures
    remove_abandoned(home)
    return Library(home)
