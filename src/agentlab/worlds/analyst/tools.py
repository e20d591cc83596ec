"""The analyst world's tools."""

import logging
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, Literal

from agentlab.core.attachments import Picture
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.tools import Changed, Tool
from agentlab.worlds.analyst import querying
from agentlab.worlds.analyst.rendering.bundle import FOLDER, chart_file, render
from agentlab.worlds.analyst.report import SHAPE, parse_report
from agentlab.worlds.analyst.shapes import (
    Description,
    Inspected,
    Listed,
    Listing,
    Lookup,
    NoInput,
    Ran,
    Rendered,
    Rendering,
    Result,
    Results,
    Running,
    ScriptResult,
    Sql,
    Writing,
    Written,
)
from agentlab.worlds.analyst.workspace import SOURCE_PATH, Workspace, limits

log = logging.getLogger(__name__)

NAMES = (
    "list-tables",
    "describe-table",
    "query",
    "write-file",
    "run-python",
    "render-report",
    "inspect-chart",
)


def tools(workspace: Workspace) -> list[Tool]:
    return [*_reading(workspace), *_computing(workspace), *_reporting(workspace)]


def _reading(workspace: Workspace) -> list[Tool]:
    tables = {each.name: each for each in workspace.state.source.tables}
    records = {n: Listed(id=n, about=t.about, rows=len(t.rows)) for n, t in tables.items()}

    def list_tables(_: NoInput) -> Listing:
        return Listing(database=SOURCE_PATH, tables=list(records.values()))

    def describe_table(lookup: Lookup) -> Description:
        if (name := lookup.id.lower()) not in tables:
            raise BadInput("not_found", f"The tables are {listed(list(tables), most=20)}.")
        return Description(tables=[records[name]], columns=tables[name].columns)

    def query(asked: Sql) -> Results:
        found = workspace.query(asked.sql)
        return Results(results=[Result(id=_result_id(asked.sql, found), **found)])

    most = f"{querying.MOST_ROWS} rows and {querying.MOST_BYTES:,} bytes"
    return [
        _tool(
            list_tables,
            "read",
            "List the source's tables, and give the path of its file.",
            records_field="tables",
        ),
        _tool(
            describe_table,
            "read",
            "Read a table's columns, and the notes on what they mean.",
            records_field="tables",
        ),
        _tool(
            query,
            "read",
            f"Run one SQLite SELECT on the source. A result may have at most {most}.",
            records_field="results",
        ),
    ]


def _computing(workspace: Workspace) -> list[Tool]:
    def write_file(order: Writing) -> Changed:
        content = _encoded(order.content)
        written = Written(path=order.path, bytes=len(content))
        return Changed(written, workspace.with_file(order.path, content))

    def run_python(order: Running) -> Changed:
        code = _encoded(order.code) if order.code else workspace.read(order.path)
        done, state = workspace.run(order.path, code)
        name = _result_id(order.path, sha256(code), done.stdout.text)
        ran = Ran(
            results=[ScriptResult(id=name, script=order.path)],
            is_error=done.status != 0,
            exit_code=done.status,
            stdout=done.stdout.text,
            stderr=done.stderr.text,
            files=list(state.files),
            left_out=done.left_out,
        )
        return Changed(ran, state)

    running = (
        "Run a Python script in a sandbox with no network. Count only on the standard library. "
        f"The source is {SOURCE_PATH}, read-only. The working directory is the workspace, whose "
        "regular files are kept from call to call; links are left out. "
        f"The limits are {listed(list(limits().values()), most=5)}."
    )
    writing = "Write a text file in the workspace, in place of any that has its path."
    return [
        _tool(write_file, "write", writing, output=Written),
        _tool(run_python, "write", running, output=Ran, records_field="results"),
    ]


def _reporting(workspace: Workspace) -> list[Tool]:
    def render_report(order: Rendering) -> Changed:
        report = parse_report(workspace.read(order.path), order.path)
        try:
            bundle = render(report)
        except Exception as error:
            log.exception("The renderer crashed")
            raise HarnessFault("renderer_failed", "The lab's renderer crashed.") from error
        files, charts = sorted(FOLDER + name for name in bundle), [c.id for c in report.charts]
        return Changed(Rendered(files=files, charts=charts), workspace.with_bundle(bundle))

    def inspect_chart(lookup: Lookup) -> Inspected:
        name, state = chart_file(lookup.id, "png"), workspace.state
        if name not in state.rendered:
            drawn = [PurePosixPath(each).stem for each in state.rendered if each.endswith(".png")]
            known = f"The IDs are {listed(drawn, most=8)}." if drawn else "None is rendered."
            raise BadInput("not_found", f"There is no such chart. {known}")
        # A model's provider refuses a broken image, which would pass for a fault of the lab.
        if state.bundle.get(name) != state.rendered[name]:
            raise BadInput("invalid_target", f"{FOLDER}{name} was changed. Render it again.")
        return Inspected(path=FOLDER + name, picture=Picture.png(workspace.read(FOLDER + name)))

    rendering = (
        f"Make the report from a JSON file of its tables, in place of all that {FOLDER} holds: "
        "pages, charts, CSV, a workbook and a manifest. Change nothing in that folder yourself. "
        f"The file is {SHAPE}. IDs are in lower case. A column with a unit holds numbers. "
        "A table of one row is shown as headline figures."
    )
    return [
        _tool(render_report, "write", rendering, output=Rendered),
        _tool(inspect_chart, "read", "See a rendered chart, by its ID, as a PNG.", checks=True),
    ]


def _tool(
    handler: Callable[[Any], Model | Changed],
    effect: Literal["read", "write"],
    description: str,
    output: type[Model] | None = None,
    **options: Any,
) -> Tool:
    """Declared by its handler's name and annotations. A write also names its reply."""
    name, (given, returned) = handler.__name__, handler.__annotations__.values()
    route = "/" + name.replace("_", "-")
    return Tool(name, route, effect, description, given, output or returned, handler, **options)


def _result_id(*content: object) -> str:
    """From all that it holds, since one statement or script may give two results."""
    return f"result-{sha256(canonical(content))[:12]}"


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadInput("invalid_input", "The text holds half of a surrogate pair.") from None
