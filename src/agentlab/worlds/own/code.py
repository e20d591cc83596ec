"""Load the Python that a case names, and report its errors by file and line."""

import functools
import inspect
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import ValidationError

from agentlab.core.canonical import sha256
from agentlab.core.errors import HarnessFault
from agentlab.core.files import as_bytes
from agentlab.core.models import explain
from agentlab.worlds.tools import InvalidTool

T = TypeVar("T")

_IN_A_FILE = re.compile(r"([^/:][^:]*\.[pP][yY]):(\w+)")
_STORED = "agentlab_case_"
_LOADING = threading.RLock()
_MODULES: dict[str, ModuleType] = {}


class CodeFault(HarnessFault):
    """A mistake in a user's world or check. Loading a case reports it as bad input."""

    def __init__(self, problem: str) -> None:
        super().__init__("extension_failed", f"{problem.rstrip('.')}.")


@dataclass(frozen=True)
class Code:
    """A user's code. `name` is what a case calls it, and `package` is the module of its frames."""

    name: str
    package: str

    @contextmanager
    def reporting_errors(self, *allowed: type[Exception], at: object = None) -> Iterator[None]:
        """Turn any exception but those `allowed` into a CodeFault that names a file and line.

        `at` is the function to point to if the error arose outside the user's code.
        """
        try:
            yield
        except InvalidTool as error:
            raise self.mistake(error.function, error.problem) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, (CodeFault, *allowed)):
                raise
            raise CodeFault(f"{self._place(error, at)}: {_what(error)}") from error

    def returned(self, value: object, kind: type[T], by: object) -> T:
        if not isinstance(value, kind):
            got = "None" if value is None else type(value).__name__
            raise self.mistake(by, f"returned {got}, and must return a {kind.__name__}")
        return value

    def mistake(self, function: object, problem: str) -> CodeFault:
        name = getattr(function, "__name__", self.name)
        return CodeFault(f"{self._definition(function)}: {name} {problem}")

    def _place(self, error: BaseException, at: object) -> str:
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            return _line(error.filename, error.lineno)
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            package, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
            # An annotation in quotes is evaluated in the user's module, but in no file.
            if package.partition(".")[0] == self.package and not file.startswith("<"):
                return _line(file, line)
        return self._definition(at)

    def _definition(self, function: object) -> str:
        code = getattr(inspect.unwrap(function) if callable(function) else None, "__code__", None)
        return _line(code.co_filename, code.co_firstlineno) if code else self.name


def file_of(name: str) -> str | None:
    """Return `shop.py` for `shop.py:Shop`, and None for the name of something installed."""
    match = _IN_A_FILE.fullmatch(name)
    return match[1] if match else None


def installed(group: str) -> dict[str, str]:
    """Return each entry point's `module:attribute` by name, without importing it."""
    from importlib.metadata import entry_points

    return {each.name: f"{each.module}:{each.attr or ''}" for each in entry_points(group=group)}


def from_package(name: str, target: str) -> tuple[Code, Any]:
    code = Code(name, re.split("[.:]", target)[0])
    with code.reporting_errors():
        return code, pkgutil.resolve_name(target)


def from_case(name: str, files: Mapping[str, str]) -> tuple[Code, Any]:
    """Load from the text stored with the case, so that an edit on disk changes no queued run."""
    file, _, attribute = name.rpartition(":")
    code = Code(name, _STORED + sha256(as_bytes(f"{file}\0{files[file]}"))[:16])
    with _LOADING, code.reporting_errors():
        if code.package not in _MODULES:
            _MODULES[code.package] = _execute(code.package, file, files[file])
    if attribute not in vars(module := _MODULES[code.package]):
        raise CodeFault(f"{file} defines no {attribute}")
    return code, getattr(module, attribute)


def _execute(name: str, file: str, text: str) -> ModuleType:
    # Dataclasses and pydantic look a class's module up by name.
    module = sys.modules[name] = ModuleType(name)
    vars(module)["print"] = _print_to_stderr
    exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    return module


@functools.wraps(print)
def _print_to_stderr(*values: object, **options: Any) -> None:
    """Print to stderr, since stdout is the command's report and may be one JSON document."""
    print(*values, **{"file": sys.stderr, **options})


def _line(file: str, number: int) -> str:
    """Format a file and line without the folder, since a fault is sealed and exported."""
    return f"{Path(file).name if Path(file).is_absolute() else file}, line {number}"


def _what(error: BaseException) -> str:
    kind = type(error).__name__
    if isinstance(error, ValidationError):
        return f"{kind}: {explain(error)}"
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. Only installed packages can be imported, and no file beside a case"
    said = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{kind}: {said[:500]}" if said else kind
