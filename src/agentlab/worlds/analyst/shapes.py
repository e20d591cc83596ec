"""What the analyst's tools take and give."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from agentlab.core.attachments import Picture
from agentlab.core.models import Model
from agentlab.process.sandbox.script_run import WORKSPACE
from agentlab.worlds.analyst.source import Column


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
    """The one table, as it is listed: a record has one content, whichever tool gives it."""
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
    """What to cite for this output, since a script may be all that reads the source."""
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
