"""Collect a program's files: those that its command names, their imports, and `files`."""

import ast
import functools
import os
import posixpath
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath

from agentlab.core.errors import BadInput
from agentlab.core.files import as_bytes, as_text
from agentlab.process.file_trees import Tree, is_own_name
from agentlab.process.import_paths import ImportPaths

# Python 3.11's parser fails with SystemError when two threads are in it at once.
_PARSER = threading.Lock()


def parse_python(source: bytes) -> ast.Module:
    """Parse Python source, raising SyntaxError for any reason that it cannot be parsed."""
    try:
        with _PARSER, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError):
        raise SyntaxError("it cannot be parsed") from None


MAX_FILES = 2_000
MAX_BYTES = 8 << 20

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".rb", ".pl")
_IMPLIED = ("", ".js", ".ts", ".tsx", "/index.js", "/index.ts")
_WILD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Program:
    """A command, and the rules that say which files belong to it.

    `words` is a command as written. `patterns` are globs, in which `**` crosses folders.
    """

    words: Sequence[str]
    patterns: Sequence[str] = ()
    module: str | None = None
    paths: ImportPaths = field(default_factory=ImportPaths)

    @property
    def without_patterns(self) -> "Program":
        return replace(self, patterns=())

    def takes_in(self, name: str) -> bool:
        return any(_matcher(pattern).fullmatch(name) for pattern in self.patterns)

    def gather(self, tree: Tree, folder: Path) -> dict[str, str]:
        """Read the files, by name: relative to `folder`, or absolute as in the command."""
        found: dict[str, bytes] = {}
        size, waiting = 0, list(self._named(folder))
        waiting += [(name, None) for each in self.patterns for name in _matches(tree, folder, each)]
        tried, roots = set(), self._roots(folder)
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
                waiting += [(each, root) for each in _imported(name, found[name], (root, *roots))]
            elif root is not None and name.endswith(_SCRIPT_SUFFIXES):
                starts = {"", posixpath.dirname(name)}
                waiting += self._mentioned(as_text(found[name]), starts, folder)
        return {name: as_text(found[name]) for name in sorted(found)}

    def named(self, folder: Path) -> set[str]:
        """Return every file that the command itself may name, whether or not it exists."""
        return {name for name, _ in self._named(folder)}

    def python_path(self, files: Iterable[str], folder: Path) -> list[Path]:
        """Return the folders of the program's own code, for a copy to put on PYTHONPATH."""
        modules = [Path(os.path.normpath(folder / name)) for name in files if name.endswith(".py")]

        def holds_a_module(root: Path) -> bool:
            beside = root != folder and folder.is_relative_to(root)
            return any(root in m.parents and not (beside and folder in m.parents) for m in modules)

        usual = [root for root in self.paths.usual if root != folder and holds_a_module(root)]
        return list(dict.fromkeys([*self.paths.linked, *usual]))

    def _roots(self, folder: Path) -> tuple[str, ...]:
        return tuple(posixpath.relpath(root, folder) for root in self.paths.roots)

    def _modules(self, modules: Iterable[str], folder: Path) -> Iterator[tuple[str, str]]:
        for module in modules:
            for root in ("", *self._roots(folder)):
                yield from ((n, "") for n in _module_files(root, [*module.split("."), "__main__"]))

    def _mentioned(self, text: str, starts: set[str], folder: Path) -> Iterator[tuple[str, str]]:
        """Yield the scripts and modules that a shell command or a non-Python script names."""
        yield from self._modules(re.findall(r"\s-m\s+([\w.]+)", text), folder)
        for word in set(re.findall(r"(?<![\w./-])[\w.][\w./-]{2,200}", text)):
            for ending in _IMPLIED if word.startswith(("./", "../")) else ("",):
                for start in starts if f"{word}{ending}".endswith(_SCRIPT_SUFFIXES) else ():
                    name = posixpath.normpath(posixpath.join(start, word + ending))
                    if _is_own(name, folder):
                        yield name, posixpath.dirname(name)

    def _named(self, folder: Path) -> Iterator[tuple[str, str | None]]:
        """Yield each file that the command names, with the folder that its imports start from."""
        modules = [after for flag, after in pairwise(self.words) if flag == "-m"]
        modules += [*filter(None, [self.module]), *self.paths.entry_modules]
        yield from self._modules(modules, folder)
        for flag, code in pairwise(self.words):
            if flag == "-c":
                yield from self._mentioned(code, {""}, folder)
                roots = ("", *self._roots(folder))
                yield from ((name, "") for name in _imported("-c", as_bytes(code), roots))
        for position, word in enumerate(self.words):
            name = file_in(word)
            # A program on PATH or at an absolute address is installed, and not the agent's own.
            installed = position == 0 and (
                "/" not in word or not _may_be_own(name, folder) or _in_environment(folder / name)
            )
            if not installed and _is_own(name, folder):
                yield name, posixpath.dirname(name)


def file_in(word: str) -> str:
    """Return the file that an argument would name, as in `agent.py` or `--config=./lab.yaml`."""
    return posixpath.normpath(word.partition("=")[2] if word.startswith("-") else word)


def _is_own(name: str, folder: Path) -> bool:
    """Judge a file by its path from `folder`, which may itself lie under a hidden folder."""
    way = posixpath.relpath(folder / name, folder).split("/")
    system = name.startswith(("/dev/", "/proc/", "/sys/"))
    return name.isprintable() and not system and all(map(is_own_name, way))


def _may_be_own(name: str, folder: Path) -> bool:
    return not posixpath.isabs(name) or Path(name).is_relative_to(folder)


def _in_environment(path: Path) -> bool:
    return (path.parent.parent / "pyvenv.cfg").exists()


def _matcher(pattern: str) -> re.Pattern[str]:
    """Compile a glob. A folder's name matches all that is in it."""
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


def _imported(name: str, source: bytes, roots: Sequence[str]) -> Iterator[str]:
    """Yield where each module that a file imports would be, if it were the program's own."""
    for level, module in _imports(source):
        for start in [posixpath.join(name, *[".."] * level)] if level else roots:
            yield from _module_files(start, module.split("."))


@functools.lru_cache(maxsize=MAX_FILES)
def _imports(source: bytes) -> list[tuple[int, str]]:
    """List each import's number of leading dots and its name. Cached, since every run asks."""
    try:
        nodes = ast.walk(parse_python(source))
    except SyntaxError:
        return []
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            found += [(node.level, package + alias.name) for alias in node.names]
    return found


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
