"""The files that make up a program: those its command names, what they import, and `files`."""

import ast
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath

from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import as_text
from agentlab.sandbox.syntax import parse_python
from agentlab.sandbox.trees import Tree, is_own_name

MAX_FILES = 2_000
MAX_BYTES = 8 << 20

_WILD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Program:
    """`words` is a command as written. `patterns` are globs, in which `**` crosses folders."""

    words: Sequence[str]
    patterns: Sequence[str] = ()
    module: str | None = None

    def takes_in(self, name: str) -> bool:
        return any(_matcher(pattern).fullmatch(name) for pattern in self.patterns)

    def gather(self, tree: Tree, folder: Path) -> dict[str, str]:
        """By name: relative to `folder`, or absolute where the command spells it so."""
        found: dict[str, bytes] = {}
        size, waiting = 0, list(self._named(tree, folder))
        tried = set()
        while waiting:
            name, root = wanted = waiting.pop()
            if wanted in tried:
                continue
            tried.add(wanted)
            if name not in found:
                if (content := tree.content(folder / name)) is None:
                    continue
                found[name], size = content, size + len(content)
            if len(found) > MAX_FILES or size > MAX_BYTES:
                raise _too_much(folder)
            if root is not None and name.endswith(".py"):
                waiting += [(each, root) for each in _imported(name, found[name], root)]
        return {name: as_text(found[name]) for name in sorted(found)}

    def _named(self, tree: Tree, folder: Path) -> Iterator[tuple[str, str | None]]:
        """Each name comes with the folder that its imports start from, if they are followed."""
        modules = [after for flag, after in pairwise(self.words) if flag == "-m"]
        for module in filter(None, [self.module, *modules]):
            yield from ((name, "") for name in _module_files("", [*module.split("."), "__main__"]))
        for position, word in enumerate(self.words):
            name = file_in(word)
            # A program on PATH or at an absolute address is installed, and not the agent's own.
            installed = position == 0 and (
                "/" not in word or not _may_be_own(name, folder) or _in_environment(folder / name)
            )
            if not installed and _is_own(name, folder):
                yield name, posixpath.dirname(name)
        for pattern in self.patterns:
            yield from ((name, None) for name in _matches(tree, folder, pattern))


def file_in(word: str) -> str:
    """The file that an argument would name, as in `agent.py` or `--config=./lab.yaml`."""
    return posixpath.normpath(word.partition("=")[2] if word.startswith("-") else word)


def _is_own(name: str, folder: Path) -> bool:
    """Judged by the way there from `folder`, which may itself lie under a hidden one."""
    way = posixpath.relpath(folder / name, folder).split("/")
    system = name.startswith(("/dev/", "/proc/", "/sys/"))
    return name.isprintable() and not system and all(map(is_own_name, way))


def _may_be_own(name: str, folder: Path) -> bool:
    return not posixpath.isabs(name) or Path(name).is_relative_to(folder)


def _in_environment(path: Path) -> bool:
    return (path.parent.parent / "pyvenv.cfg").exists()


def _matcher(pattern: str) -> re.Pattern[str]:
    """A folder's name stands for all that is in it."""
    plain = posixpath.normpath(pattern)
    pieces = re.split(r"(\*\*/|\*\*|\*|\?)", "**" if plain == "." else plain)
    return re.compile("".join(_WILD.get(piece) or re.escape(piece) for piece in pieces) + "(/.*)?")


def _matches(tree: Tree, folder: Path, pattern: str) -> list[str]:
    parts = PurePosixPath(posixpath.normpath(pattern)).parts
    fixed = PurePosixPath(*takewhile(lambda part: not re.search(r"[*?]", part), parts))
    matcher, names = _matcher(pattern), []
    if _is_own(str(fixed), folder) and not fixed.is_absolute():
        names = [str(fixed)] if tree.content(folder / fixed) is not None else []
        for path in tree.under(folder / fixed):
            if matcher.fullmatch(name := str(fixed / path.relative_to(folder / fixed))):
                names.append(name)
            if len(names) > MAX_FILES:
                raise _too_much(folder)
    if not names:
        raise BadInput(
            "invalid_files",
            f"In {folder}, `files` has {pattern[:80]!r}, which matches no file.",
            "Write it relative to that folder. Hidden files are never stored, so leave them out.",
        )
    return names


def _imported(name: str, source: bytes, root: str) -> Iterator[str]:
    """Where each module that it imports would be, if it were the program's own."""
    try:
        nodes = ast.walk(parse_python(source))
    except SyntaxError:
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start, package = root, []
            if isinstance(node, ast.ImportFrom):
                start = posixpath.join(name, *[".."] * node.level) if node.level else root
                package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _module_files(start, [*package, *alias.name.split(".")])


def _module_files(start: str, parts: Sequence[str]) -> Iterator[str]:
    for count, _ in enumerate(takewhile(str.isidentifier, parts), start=1):
        path = posixpath.normpath(posixpath.join(start, *parts[:count]))
        yield from (f"{path}.py", f"{path}/__init__.py")


def _too_much(folder: Path) -> BadInput:
    return BadInput(
        "invalid_files",
        f"The program in {folder} has over {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB to store.",
        "Narrow `files` to what you edit.",
    )
