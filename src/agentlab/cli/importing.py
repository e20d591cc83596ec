"""`agentlab capture import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from agentlab.cli.options import AsJson
from agentlab.cli.terminal import Line, Styled, columns, command, heading, present, say
from agentlab.contracts.phrases import counted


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
    from agentlab.captures.importing.importer import import_capture
    from agentlab.captures.importing.sources import sources_at
    from agentlab.captures.importing.summary import Options
    from agentlab.contracts.settings import load_settings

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
