"""Find and load cases, from the bundled `scenarios/` folder and the user's own."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field, ValidationError, field_validator

from agentlab.cases.tasks import cases_from_rows
from agentlab.core.agents import CaseLimits
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.files import file_named, read_text, read_toml, toml_files
from agentlab.core.models import Json, Table, explain
from agentlab.core.phrases import counted, listed
from agentlab.core.settings import bundled
from agentlab.core.worlds import HasMoves, HasServices, HasSources, TakesAnswer, World
from agentlab.worlds.own.code import CodeFault, file_of
from agentlab.worlds.registry import WORLDS, checks_of, world_of

SUITE_FILE = "suite.toml"
TEMPLATES_FOLDER = "templates"

_GENERATED_ID = re.compile(r"[a-z0-9][a-z0-9-]*-[0-9]+")


class Template(Table):
    """One kind of case in a suite. Each key of its `setup` replaces the suite file's."""

    title: str
    controls: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    expect: Json = Field(default_factory=dict)
    faults: tuple[Json, ...] = ()


class SuiteFile(Table):
    """A `suite.toml`: what its cases share, and the IDs to generate for each suite or split."""

    version: int = Field(ge=1, le=1_000_000, strict=True)
    world: str
    task: str
    tools: tuple[str, ...]
    checks: tuple[str, ...] = ()
    limits: CaseLimits = Field(default_factory=CaseLimits)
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
        """Make a case. The world varies it by ID and seed, so any new number makes a new case."""
        return Case(
            **self.model_dump(include={"version", "world", "task", "tools", "checks"}),
            **template.model_dump(exclude={"setup"}),
            id=case_id,
            limits=self.limits,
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


def problem_with(case: Case) -> str | None:
    if not case.task.strip():
        return "`task` is empty"
    if len(set(case.tools)) < len(case.tools):
        return "`tools` lists a tool twice"
    if len(set(case.checks)) < len(case.checks):
        return "`checks` lists a check twice"
    if not (file_of(case.world) or case.world in WORLDS):
        return f"`world` must be one of {', '.join(WORLDS)}, or FILE.py:CLASS beside the case"
    if case.sources:
        return "`sources` is not a known key"
    world = world_of(case)
    checks_of(case)
    if case.is_a_conversation and not isinstance(world, HasServices):
        return 'a conversation needs `world = "app"`'
    if case.turns and (case.user or case.task != case.turns[0]):
        return "`turns` stands in place of `task`, and of [user]"
    if not all(turn.strip() for turn in case.turns):
        return "one of `turns` is empty"
    if "tools" not in case.model_fields_set and case.world != "app" and world.tool_names != ():
        choices = f", of {', '.join(world.tool_names)}" if world.tool_names else ""
        return f"`tools` is missing. List those that the agent may call{choices}"
    known = world.tool_names or case.tools
    if unknown := [tool for tool in case.tools if tool not in known]:
        return f"`tools` lists {unknown[0]!r}, but that world has {', '.join(known)}"
    if case.citations and not isinstance(world, TakesAnswer):
        return "`citations` needs a world with an `answer_shape`, and that one takes a plain reply"
    where = ""
    try:
        world.validate(case)
        for number, stage in enumerate(case.stages, start=2):
            where = f"in stage {number}, "
            if not (world.takes_stages and stage.task.strip()):
                raise ValueError("`task` is empty" if world.takes_stages else "that world has none")
            world.validate(case.model_copy(update=dict(stage)))
    except ValidationError as error:
        return where + explain(error)
    except ValueError as error:
        return where + str(error)
    return (
        _problem_with_values(case)
        or _problem_with_faults(case, world)
        or _problem_with_suites(case)
    )


def _problem_with_values(case: Case) -> str | None:
    try:
        canonical([case.setup, case.expect, case.stages, case.row])
    except (TypeError, ValueError):
        return "`setup` and `expect` are saved as JSON, so put a date, `inf` or `nan` in quotes"
    return None


_LONGEST_DELAY = 600  # The lab's own clients wait a little longer than this for a reply.


def _problem_with_faults(case: Case, world: World) -> str | None:
    moves = world.moves if isinstance(world, HasMoves) else ()
    for fault in case.possible_faults:
        if fault.tool not in case.tools and not isinstance(world, HasServices):
            return f"a fault aims at {fault.tool!r}, but `tools` lists {', '.join(case.tools)}"
        if fault.move is not None and fault.move not in moves:
            known = ", ".join(moves) or "none"
            return f"a fault's `move` is {fault.move!r}, but that world has {known}"
        if fault.tool in case.tools and fault.service:
            return 'a fault\'s `service` is for `world = "app"`. Here, `tool` alone names the call'
        if fault.tool in case.tools and (fault.seconds or 0) > _LONGEST_DELAY:
            return (
                f"a tool's delay may take {_LONGEST_DELAY} `seconds` at most. For a reply that "
                'never comes, use a lost_response with `how = "hang"`'
            )
    return None


def _problem_with_suites(case: Case) -> str | None:
    names = [name.split("/") for name in dict.fromkeys(case.suites)]
    if any(len(parts) > 2 or not all(parts) for parts in names):
        return "each of `suites` must be SUITE or SUITE/SPLIT"
    splits = Counter(parts[0] for parts in names if len(parts) == 2)
    if shared := [suite for suite, count in splits.items() if count > 1]:
        return f"{case.id} is in two splits of {shared[0]}, which must share no case"
    return None


USER_CASES = Path("scenarios")

# A stack's source lives beside the cases, and may be a project with settings of its own.
_NOT_CASES = ("stack.toml", "pyproject.toml", "cargo.toml")


@dataclass(frozen=True)
class Source:
    """The file that defines a case: its own, or the suite file that generates it."""

    path: Path
    suite: SuiteFile | None = None


@dataclass(frozen=True)
class Catalogue:
    """The cases found on disk. Each is read on request, so a broken one stops no other."""

    sources: dict[str, list[Source]]
    broken_suites: dict[Path, BadInput]
    _rows: dict[str, dict[str, Case]] = field(default_factory=dict)
    """The cases of each file of tasks that has been read, by ID."""

    def load(self, name: str) -> Case:
        """Load one case. The name of a file with `tasks` is refused, since it means several."""
        cases = self.cases_named(name)
        if cases[0].id != name:
            raise BadInput(
                "invalid_input",
                f"{name} is a suite of {counted(len(cases), 'task')}, and this takes one case.",
                f"Name a row, such as {cases[0].id!r}.",
            )
        return cases[0]

    def cases_named(self, name: str) -> list[Case]:
        """Load a case, one row of a file of tasks, or all the rows in the file's order."""
        file_id, slash, _ = name.partition("/")
        if file_id not in self.sources:
            raise self._unknown(name)
        if file_id not in self._rows:
            case = self.load_file(file_id)
            if case.tasks is None:
                if slash:
                    raise self._unknown(name)
                return [case]
            try:
                rows = cases_from_rows(case, Path(case.read_from[-1]))
            except ValueError as error:
                raise _invalid(case.read_from[0], str(error)) from None
            self._rows[file_id] = {each.id: each for each in rows}
        by_id = self._rows[file_id]
        if slash and name not in by_id:
            known = f"It has {listed(list(by_id))}."
            raise BadInput("unknown_case", f"There is no case {name[:200]!r} in {file_id}.", known)
        return [by_id[name]] if slash else list(by_id.values())

    def load_file(self, name: str) -> Case:
        """Load what a case's own file says, without reading any file of tasks that it names."""
        if name not in self.sources:
            raise self._unknown(name)
        source, *others = self.sources[name]
        if others:
            both = f"Both {source.path} and {others[0].path} define {name}."
            raise BadInput("invalid_case", both, "Rename one of them.")
        if source.suite:
            path = template_path(source.path, name)
            case, origin = _generate(source.suite, name, path), f"{path}, with its {SUITE_FILE}"
        else:
            case, origin = read_toml(source.path, Case, code="invalid_case"), str(source.path)
        if case.id != name:
            raise _invalid(origin, f"`id` is {case.id!r}, but a case's file must be named after it")
        for key in {"folder", "read_from"} & case.model_fields_set:
            raise _invalid(origin, f"`{key}` is not a known key")
        if case.row and case.tasks:
            raise _invalid(origin, "give `tasks` or one `row`, and not both")
        try:
            case = _with_code(case, source.path.parent)
            if problem := problem_with(case):
                raise _invalid(origin, problem)
            sources = _sources_of(case, source.path.parent)
        except (ValueError, CodeFault) as error:
            raise _invalid(origin, str(error).removesuffix(".")) from None
        suites = [each for split in case.suites for each in (split.partition("/")[0], split)]
        # Each row is a task of its own, so it is its own template unless the file names one.
        implied = {
            "suites": tuple(dict.fromkeys([name, *suites] if case.tasks else suites)),
            "template": case.template or (None if case.tasks else name),
        }
        found = {"folder": source.path.parent, "read_from": _paths_of(case, source)}
        return case.model_copy(update={**implied, **found, "sources": sources})

    def load_all(self) -> dict[str, Case | BadInput]:
        return self.load_each(self.sources)

    def load_each(self, names: Iterable[str]) -> dict[str, Case | BadInput]:
        """Load these files' cases, by ID. A broken file's error is under the file's own name."""
        found: dict[str, Case | BadInput] = {}
        for name in names:
            try:
                found |= {case.id: case for case in self.cases_named(name)}
            except BadInput as error:
                found[name] = error
        return found

    def has(self, name: str) -> bool:
        """Tell whether a name is that of a case's file, broken or not, or of a row."""
        with suppress(BadInput):
            return name in self.sources or bool(self.cases_named(name))
        return False

    def _unknown(self, name: str) -> BadInput:
        close = difflib.get_close_matches(Path(name).stem.lower(), self.sources, n=1)
        hints = [
            *(f"Did you mean {each}?" for each in close),
            "`agentlab case list` shows them all. Your own are read from ./scenarios.",
            *(f"It may be in a broken suite. {e.message}" for e in self.broken_suites.values()),
        ]
        return BadInput("unknown_case", f"There is no case {name[:80]!r}.", " ".join(hints))


def all_cases() -> list[Case]:
    catalogue = read_catalogue()
    for error in catalogue.broken_suites.values():
        raise error
    return [case for name in catalogue.sources for case in catalogue.cases_named(name)]


def load_case(name: str) -> Case:
    return read_catalogue().load(name)


def case_named(name: str) -> Case:
    """Load a case by its name or by its file's path, as a command line may give it."""
    catalogue, case_id = _catalogue_at(name) or (read_catalogue(), name)
    return catalogue.load(case_id)


def cases_named(names: Iterable[str]) -> list[Case]:
    """Load cases by name or path, each once. A file with `tasks` stands for all its rows."""
    shared, found = read_catalogue(), dict[str, Case]()
    for name in names:
        catalogue, case_id = _catalogue_at(name) or (shared, name)
        found |= {case.id: case for case in catalogue.cases_named(case_id)}
    return list(found.values())


def _catalogue_at(name: str) -> tuple[Catalogue, str] | None:
    """Return a catalogue of one file and its case's ID, if the name is a path."""
    path = Path(name)
    # A row's ID may end in .toml too.
    if not name.lower().endswith(".toml") or ("/" in name and read_catalogue().has(name)):
        return None
    return Catalogue({path.stem: [Source(path)]}, {}), path.stem


def read_catalogue(own: Path = USER_CASES) -> Catalogue:
    """Find the cases: each file `ID.toml`, at any depth, and each ID that a suite file lists."""
    sources: dict[str, list[Source]] = {}
    broken = {}
    for path in _files(own):
        if path.name.lower() != SUITE_FILE:
            sources.setdefault(path.stem, []).append(Source(path))
            continue
        try:
            suite = read_toml(path, SuiteFile, code="invalid_case")
        except BadInput as error:
            broken[path] = error
            continue
        for name in suite.case_ids:
            sources.setdefault(name, []).append(Source(path, suite))
    return Catalogue(sources, broken)


def _files(own: Path) -> Iterator[Path]:
    for root in dict.fromkeys(each.resolve() for each in (bundled("scenarios"), own)):
        paths = toml_files(root)
        templates = {
            file_named(path.parent, TEMPLATES_FOLDER)
            for path in paths
            if path.name.lower() == SUITE_FILE
        }
        for path in paths:
            hidden = any(part.startswith(".") for part in path.parts[len(root.parts) :])
            if not (hidden or path.name.lower() in _NOT_CASES or path.parent in templates):
                yield path


def _paths_of(case: Case, source: Source) -> tuple[str, ...]:
    own = source.path.parent.resolve() / source.path.name
    if source.suite:
        return str(own), str(template_path(own, case.id))
    return (str(own), os.path.normpath(own.parent / case.tasks)) if case.tasks else (str(own),)


def _with_code(case: Case, folder: Path) -> Case:
    """Add the text of the Python files that the case names, and of no others in its folder."""
    if case.code:
        raise ValueError("`code` is not a known key")
    named = filter(None, map(file_of, (case.world, *case.checks)))
    try:
        return case.model_copy(update={"code": {file: read_text(folder / file) for file in named}})
    except BadInput as error:
        raise ValueError(error.message) from None


def _sources_of(case: Case, folder: Path) -> dict[str, str]:
    world = world_of(case)
    sources = dict(world.sources(case, folder)) if isinstance(world, HasSources) else {}
    # A glob may take in the tasks, and each row's case would then change with every other row.
    # They stay only for a command or a script that names them.
    if case.tasks:
        others = {k: text for k, text in sources.items() if k != os.path.normpath(case.tasks)}
        if not any(Path(case.tasks).name in text for text in (str(case.setup), *others.values())):
            return others
    return sources


def _generate(suite: SuiteFile, name: str, path: Path) -> Case:
    template = read_toml(path, Template, code="invalid_case")
    try:
        return suite.generate(name, template)
    except ValidationError as error:
        raise _invalid(str(path), explain(error)) from None


def _invalid(origin: str, problem: str) -> BadInput:
    return BadInput("invalid_case", f"{origin}: {problem}.", "Correct the file.")
