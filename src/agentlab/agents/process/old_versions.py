"""Refuse an earlier version of a program if it would run any of today's code."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from agentlab.agents.process.program import program_of
from agentlab.core.agents import Agent, Origin
from agentlab.core.errors import BadInput
from agentlab.core.files import MAX_TEXT_BYTES, as_bytes
from agentlab.core.phrases import listed
from agentlab.process.file_trees import DISK, Disk, changed_since, is_own_name, repository_of
from agentlab.process.sources import Program, file_in
from agentlab.process.start_checks import is_script

_IGNORES_PYTHONPATH = re.compile(r"\bpython[\d.]*\}?\s+(-\w+\s+)*-[a-zB]*[IE]")
_NOT_CODE = ("", ".md", ".txt", ".toml", ".json", ".yaml", ".yml", ".lock")
_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,7}\b")
_FOLDER_NAME = re.compile(r"""["']((?:\.{1,2}/)*\w[\w-]*(?:/\w[\w-]*)*)(?:/[^"'\s]*)?["']""")
_COMPUTED_IMPORT = re.compile(r"import_module|__import__|runpy|pkgutil|spec_from_file|entry_points")
_MOST_SEARCHED = 20_000


def as_it_was(agent: Agent, name: str) -> Agent:
    """Prepare an earlier version to run. Raise BadInput if it would run any of today's code.

    It runs from its commit where that holds more than its stored files do.
    """
    origin = agent.origin
    if origin is None or not agent.definition.runs_code:
        return agent
    folder = Path(origin.folder)
    program = program_of(agent.definition, folder)
    in_commit = _changed_in_git(origin)
    changed = {*in_commit, *(path for path, _ in _outdated(agent.files, folder))}
    origin = origin.model_copy(update={"from_commit": bool(in_commit) and not agent.isolated})
    agent = agent.model_copy(update={"origin": origin})
    problems = [*_unstored_code(agent, program, folder, committed=_is_commit(origin))]
    if changed and not agent.isolated:
        problems += _ways_around_the_copy(agent, program, folder, changed)
    for problem, next_step in problems:
        raise not_as_it_was(name, problem, next_step)
    return agent


def not_as_it_was(name: str, problem: str, next_step: str) -> BadInput:
    return BadInput("version_mixed", f"{name} cannot run as it was: {problem}.", next_step)


def files_it_may_read(agent: Agent) -> set[Path]:
    """Find the files on disk that a version does not store, and that its code may read or import.

    They are the files that it names, and those in its packages and in the folders that it names.
    Other modules count only if it imports by a name that it computes.
    """
    assert agent.origin
    folder = Path(agent.origin.folder)
    scripts = {
        _path(folder, name): text
        for name, text in agent.files.items()
        if is_script(PurePath(name).name)
    }
    computes_imports = any(map(_COMPUTED_IMPORT.search, scripts.values()))
    named, searched = set[Path](), {path.parent for path in scripts if path.name == "__init__.py"}
    for script, text in scripts.items():
        for start in {folder, script.parent}:
            named |= _paths_in(start, _FILE_NAME.findall(text))
            searched |= set(filter(os.path.isdir, _paths_in(start, _FOLDER_NAME.findall(text))))
        if computes_imports:
            named |= set(script.parent.glob("*.py"))
    for each in searched:
        within = islice(DISK.under(each), _MOST_SEARCHED)
        named |= {path for path in within if computes_imports or path.suffix != ".py"}
    stored = {_path(folder, name) for name in agent.files} | {folder / agent.origin.file}
    files = filter(os.path.isfile, named - stored)
    return {path for path in files if path.stat().st_size <= MAX_TEXT_BYTES}


def _paths_in(start: Path, mentions: list[str]) -> set[Path]:
    own = (each for each in mentions if all(map(is_own_name, each.split("/"))))
    return {_path(start, each) for each in own if not each.startswith("/")}


def _is_commit(origin: Origin) -> bool:
    return origin.revision is not None and origin.changes_sha256 is None


def _changed_in_git(origin: Origin) -> list[Path]:
    if origin.revision is None or not _is_commit(origin):
        return []
    return list(changed_since(Path(origin.folder), origin.revision))


def _path(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))


def _outdated(files: Mapping[str, str], folder: Path) -> Iterator[tuple[Path, bytes]]:
    for name, text in files.items():
        if DISK.content(path := _path(folder, name)) != as_bytes(text):
            yield path, as_bytes(text)


@dataclass(frozen=True)
class _StoredOverDisk(Disk):
    """The files as a copy holds them: the stored ones, and links to the rest."""

    stored: Mapping[Path, bytes]

    def content(self, path: Path) -> bytes | None:
        return self.stored.get(Path(os.path.normpath(path)), DISK.content(path))


def _unstored_code(
    agent: Agent, program: Program, folder: Path, *, committed: bool
) -> Iterator[tuple[str, str]]:
    """Yield a problem and its fix if the version runs code that it does not hold.

    A commit may import what git ignores, such as a generated version number.
    """
    copy = _StoredOverDisk(dict(_outdated(agent.files, folder)))
    named = program.named(folder)
    unstored = [
        name
        for name in program.without_patterns.gather(copy, folder)
        if name not in agent.files
        and (name in named or not committed)
        and (is_script(PurePath(name).name) or name in map(file_in, program.words[:1]))
    ]
    if unstored:
        yield (
            f"it holds no {listed(unstored)}, so today's would run",
            "Name the source in `command`, in place of what is built from it, and compare with a "
            "commit that has it: NAME@git:REV.",
        )


def _ways_around_the_copy(
    agent: Agent, program: Program, folder: Path, changed: set[Path]
) -> Iterator[tuple[str, str]]:
    """Yield a problem and its fix for each way that the copy could reach today's code."""
    words = [word for word in program.words if file_in(word) not in agent.files]
    text = "\n".join([" ".join(words), *agent.files.values()])
    top = repository_of(folder) or folder
    places = {each for path in changed for each in (path, *path.parents)}
    if not agent.files and any(path.suffix not in _NOT_CODE for path in changed):
        yield (
            "its command names none of its own files, so the lab cannot tell what it would run",
            "Name its script in `command`, or its source in `files`, and commit that.",
        )
    for place in sorted(each for each in places if each.is_relative_to(top)):
        if re.search(rf"{re.escape(str(place))}/?(?![\w./-])", text):
            yield (
                f"it names {place} by its absolute path, which leads to today's files",
                "Make that path relative, and commit it.",
            )
    if _IGNORES_PYTHONPATH.search(text) and any(root in places for root in program.paths.linked):
        yield (
            "Python's -I and -E make it import today's package",
            "Remove that option from its command, and commit it.",
        )
    for modules in (each / "node_modules" for each in (folder, *folder.parents)):
        for link in (*modules.glob("*"), *modules.glob("@*/*")):
            if link.is_symlink() and Path(os.path.realpath(link)) in places:
                yield (
                    f"node_modules links {link.name} to today's files",
                    "Install the old version in a folder of its own, and name its agent file.",
                )
    yield from _stale_installs(program, folder)


def _stale_installs(program: Program, folder: Path) -> Iterator[tuple[str, str]]:
    """Yield a problem and its fix for each file that a plain `pip install .` left outdated."""
    for name, text in program.without_patterns.gather(DISK, folder).items():
        path = _path(folder, name)
        for root in filter(path.is_relative_to, program.paths.usual):
            for site in program.paths.site_packages if root != folder else ():
                if DISK.content(site / path.relative_to(root)) not in (None, as_bytes(text)):
                    yield (
                        f"the installed copy of {name} is not the one on disk, so it would be "
                        "compared with other code than today's",
                        "Install the project again, best with `pip install -e .`.",
                    )
