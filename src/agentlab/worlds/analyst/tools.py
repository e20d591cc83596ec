"""The analyst world's tools."""

import logging
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from agentlab.core.attachments import Picture
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.tools import Changed
from agentlab.process.sandbox.script_run import WORKSPACE
from agentlab.worlds.analyst import querying
from agentlab.worlds.analyst.datasets import Column, SourceTable
from agentlab.worlds.analyst.rendering import FOLDER, chart_file, render
from agentlab.worlds.analyst.report import SHAPE, parse_report
from agentlab.worlds.analyst.workspace import SOURCE_PATH, Workspace, limits
from agentlab.worlds.tools import read, write


def _relative(path: str) -> str:
    return path.removeprefix(f"{WORKSPACE}/").removeprefix("./")


Name = Annotated[str, Field(max_length=200)]
WorkspacePath = Annotated[Name, AfterValidator(_relative)]
ReportPath = Annotated[
    WorkspacePath, Field(description="Of the report's JSON file in the workspace.")
]
Code = Annotated[str | None, Field(description="If given, it is first saved at `path`.")]


class Listed(Model):
    id: str
    about: str
    rows: int


class Listing(Model):
    database: str
    tables: list[Listed]


class Description(Model):
    tables: list[Listed]
    """The one table, as `list_tables` gives it, since a record's content must never vary."""
    columns: list[Column]


class Result(Model):
    id: str
    columns: list[str]
    rows: list[list[Any]]


class Results(Model):
    results: list[Result]


class Written(Model):
    path: str
    bytes: int


class ScriptResult(Model):
    id: str
    script: str


class Ran(Model):
    results: list[ScriptResult]
    """The record to cite for this output, since a script may be all that reads the source."""
    is_error: bool
    exit_code: int | None
    stdout: str
    stderr: str
    files: list[str]
    left_out: list[str]


class Rendered(Model):
    files: list[str]
    charts: list[str]


class Inspected(Model):
    path: str
    picture: Picture


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnalystTools:
    workspace: Workspace

    @read(route="/list-tables", records="tables")
    def list_tables(self) -> Listing:
        """List the source's tables, and give the path of its file."""
        tables = self.workspace.state.source.tables
        return Listing(database=SOURCE_PATH, tables=list(map(_record_of, tables)))

    @read(route="/describe-table", records="tables")
    def describe_table(self, id: Name) -> Description:
        """Read a table's columns, and the notes on what they mean."""
        tables = {each.name: each for each in self.workspace.state.source.tables}
        if (table := tables.get(id.lower())) is None:
            raise BadInput("not_found", f"The tables are {listed(list(tables), most=20)}.")
        return Description(tables=[_record_of(table)], columns=table.columns)

    @read(
        records="results",
        description="Run one SQLite SELECT on the source. A result may have at most "
        f"{querying.MOST_ROWS} rows and {querying.MOST_BYTES:,} bytes.",
    )
    def query(self, sql: str) -> Results:
        found = self.workspace.query(sql)
        return Results(results=[Result(id=_result_id(sql, found), **found)])

    @write(route="/write-file")
    def write_file(self, path: WorkspacePath, content: str) -> Changed:
        """Write a text file in the workspace, in place of any that has its path."""
        encoded = _encoded(content)
        written = Written(path=path, bytes=len(encoded))
        return Changed(written, self.workspace.with_file(path, encoded))

    @write(
        route="/run-python",
        records="results",
        description="Run a Python script in a sandbox with no network. Count only on the standard "
        f"library. The source is {SOURCE_PATH}, read-only. The working directory is the workspace, "
        "whose regular files are kept from call to call; links are left out. "
        f"The limits are {listed(list(limits().values()), most=5)}.",
    )
    def run_python(self, code: Code = None, path: WorkspacePath = "script.py") -> Changed:
        script = _encoded(code) if code else self.workspace.read(path)
        done, state = self.workspace.run(path, script)
        name = _result_id(path, sha256(script), done.stdout.text)
        ran = Ran(
            results=[ScriptResult(id=name, script=path)],
            is_error=done.status != 0,
            exit_code=done.status,
            stdout=done.stdout.text,
            stderr=done.stderr.text,
            files=list(state.files),
            left_out=done.left_out,
        )
        return Changed(ran, state)

    @write(
        route="/render-report",
        description="Make the report from a JSON file of its tables, in place of all that "
        f"{FOLDER} holds: pages, charts, CSV, a workbook and a manifest. Change nothing in that "
        f"folder yourself. The file is {SHAPE}. IDs are in lower case. A column with a unit holds "
        "numbers. A table of one row is shown as headline figures.",
    )
    def render_report(self, path: ReportPath) -> Changed:
        report = parse_report(self.workspace.read(path), path)
        try:
            bundle = render(report)
        except Exception as error:
            log.exception("The renderer crashed")
            raise HarnessFault("renderer_failed", "The lab's renderer crashed.") from error
        files, charts = sorted(FOLDER + name for name in bundle), [c.id for c in report.charts]
        return Changed(Rendered(files=files, charts=charts), self.workspace.with_bundle(bundle))

    @read(route="/inspect-chart", checks=True)
    def inspect_chart(self, id: Name) -> Inspected:
        """See a rendered chart, by its ID, as a PNG."""
        name, state = chart_file(id, "png"), self.workspace.state
        if name not in state.rendered:
            drawn = [PurePosixPath(each).stem for each in state.rendered if each.endswith(".png")]
            known = f"The IDs are {listed(drawn, most=8)}." if drawn else "None is rendered."
            raise BadInput("not_found", f"There is no such chart. {known}")
        # A model's provider refuses a broken image, which would pass for a fault of the lab.
        if state.bundle.get(name) != state.rendered[name]:
            raise BadInput("invalid_target", f"{FOLDER}{name} was changed. Render it again.")
        picture = Picture.png(self.workspace.read(FOLDER + name))
        return Inspected(path=FOLDER + name, picture=picture)


def _record_of(table: SourceTable) -> Listed:
    return Listed(id=table.name, about=table.about, rows=len(table.rows))


def _result_id(*content: object) -> str:
    """Derive an ID from a result's whole content, since one statement may give two results."""
    return f"result-{sha256(canonical(content))[:12]}"


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadInput("invalid_input", "The text holds half of a surrogate pair.") from None
