"""A `suite.toml` and the templates beside it, from which cases are generated."""

import re
from pathlib import Path

from pydantic import Field, field_validator

from agentlab.core.cases import Case
from agentlab.core.files import file_named
from agentlab.core.models import Json, Table

SUITE_FILE = "suite.toml"
TEMPLATES_FOLDER = "templates"

_GENERATED_ID = re.compile(r"[a-z0-9][a-z0-9-]*-[0-9]+")


class Template(Table):
    """One structure of trouble. Each key of its `setup` replaces the suite file's."""

    title: str
    controls: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    expect: Json = Field(default_factory=dict)
    faults: tuple[Json, ...] = ()


class SuiteFile(Table):
    """What its cases share, and by suite or split, the IDs of those to generate."""

    version: int = Field(ge=1, le=1_000_000, strict=True)
    world: str
    task: str
    tools: tuple[str, ...]
    checks: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    suites: dict[str, tuple[str, ...]]

    @field_validator("suites")
    @classmethod
    def _name_templates(cls, suites: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        for ids in suites.values():
            for name in ids:
                if not _GENERATED_ID.fullmatch(name):
                    raise ValueError(f"{name[:80]!r} must be a template's name, - and a number")
                if ids.count(name) > 1:
                    raise ValueError(f"{name} is listed twice in one suite")
        return suites

    @property
    def case_ids(self) -> list[str]:
        return sorted({name for ids in self.suites.values() for name in ids})

    def generate(self, case_id: str, template: Template) -> Case:
        """The world varies a case by its ID and seed, so any new number makes a new case."""
        return Case(
            **self.model_dump(include={"version", "world", "task", "tools", "checks"}),
            **template.model_dump(exclude={"setup"}),
            id=case_id,
            suites=tuple(name for name, ids in self.suites.items() if case_id in ids),
            setup=self.setup | template.setup,
            template=_template_name(case_id),
        )


def template_path(suite_file: Path, case_id: str) -> Path:
    return file_named(
        file_named(suite_file.parent, TEMPLATES_FOLDER), f"{_template_name(case_id)}.toml"
    )


def _template_name(case_id: str) -> str:
    return case_id.rpartition("-")[0]
