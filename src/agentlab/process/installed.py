"""Find what an installed program needs: its file, its interpreter and its environment."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from agentlab.process.environment import search_path

_PYTHON = re.compile(r"python[\d.]*")
# Never the whole prefix, which may be a project's or a person's own folder.
_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_MAX_LINKS = 40


def locate(word: str, folder: Path) -> Path | None:
    """Find the program that `word` would start in `folder`, following a shim such as pyenv's."""
    found = shutil.which(folder / word if "/" in word else word, path=search_path())
    if found is None:
        return None
    path = Path(os.path.abspath(found))  # noqa: PTH100 - a link names its virtual environment
    if path.parent.name != "shims":
        return path
    python = _python_behind_shim(
        path if _PYTHON.fullmatch(path.name) else path.with_name("python3"), folder
    )
    return python.with_name(path.name) if python else None


def interpreter_of(script: str) -> str | None:
    """Read a script's interpreter from its first line, or from pip's shell wrapper."""
    wrapped = re.match(r"""#!/bin/sh\n'''exec' ["']?(/.+?)["']? "\$0\"""", script)
    named = wrapped or re.match(r"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?)?(\S+)", script)
    return named[1] if named else None


def start_of(program: Path) -> str:
    try:
        with program.open("rb") as file:
            return os.fsdecode(file.read(1024))
    except OSError:
        return ""


def needs_of(program: Path) -> Iterator[Path]:
    """Yield each link on the way to a program, or the Python installation that it is part of."""
    for _ in range(_MAX_LINKS):
        yield from _installation(program.parent.parent) or [program]
        if not program.is_symlink():
            return
        program = Path(os.path.normpath(program.parent / program.readlink()))


def _installation(prefix: Path) -> list[Path]:
    parts, settings = [prefix / part for part in _PARTS], prefix / "pyvenv.cfg"
    if settings.is_file():
        home = re.search(r"^home *= *(.+)", settings.read_text(errors="replace"), re.MULTILINE)
        base = Path(home[1].strip()).parent if home else prefix
        parts += [base / part for part in _PARTS] if _holds_python(base) else []
    elif not _holds_python(prefix):
        return []
    return [part for part in parts if part.exists()]


def _holds_python(prefix: Path) -> bool:
    return any(prefix.glob("lib*/python3*/os.py"))


@functools.cache
def _python_behind_shim(shim: Path, folder: Path) -> Path | None:
    """Ask a shim which Python it starts. It picks by folder, so only running it tells."""
    if not shim.exists():
        return None
    asked = subprocess.run(
        [shim, "-I", "-S", "-c", "import sys; print(sys.executable)"],
        cwd=folder if folder.is_dir() else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    return None if asked.returncode else Path(os.fsdecode(asked.stdout.strip()))
