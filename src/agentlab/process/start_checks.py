"""Refuse a command that cannot start. That is bad input, and no failure of an agent."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from agentlab.core.agents import SHELLS
from agentlab.core.errors import BadInput
from agentlab.core.files import as_text
from agentlab.process.environment import expand, search_path
from agentlab.process.file_trees import DISK
from agentlab.process.sources import file_in

CANNOT_START = "cannot_start"

_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|node|ruby|perl")
_SCRIPT = re.compile(r"[^-\s]\S*\.(py|sh|js|mjs|cjs|ts|mts|tsx|rb|pl)")


def check_startable(words: Sequence[str], files: Mapping[str, str], folder: Path | None) -> None:
    """Raise `BadInput` if the command's program, interpreter or script is unusable.

    `files` are the program's own, and `folder` is where any others would be.
    """
    program, *arguments = expand(words)

    def read(word: str) -> str | None:
        name = file_in(word)
        if name in files or not (folder or name.startswith("/")):
            return files.get(name)
        content = DISK.content(Path(folder or "/", name))
        return None if content is None else as_text(content[:200])

    shown = PurePath(program).name[:80]
    if "/" not in program:
        if shutil.which(program, path=search_path()) is None:
            raise _cannot(f"there is no program {shown!r} on PATH", _advice(program, read(program)))
    elif (start := read(program)) is None:
        raise _cannot(f"the file {shown!r} is not where `command` says", "Correct the path.")
    else:
        _check_first_line(shown, start)
        path = Path(folder or "/", program)
        if os.path.isfile(path) and not os.access(path, os.X_OK):  # noqa: PTH113
            raise _cannot(f"{shown} may not be executed", "Run `chmod +x` on it.")
    script = next((word for word in arguments if word not in ("-u", "-e", "-eu")), "")
    if _INTERPRETER.fullmatch(shown) and is_script(script):
        name = PurePath(script).name[:80]
        if (start := read(script)) is None:
            advice = "Its path is relative to the file that holds `command`."
            raise _cannot(f"there is no script {name!r}", advice)
        if shown in SHELLS:
            _check_saved_for_unix(name, start)


def is_script(word: str) -> bool:
    return _SCRIPT.fullmatch(word) is not None


def _advice(program: str, beside: str | None) -> str:
    if beside is not None:
        return f"Write ./{program} for the file beside it."
    if " " in program:
        return 'Give each word by itself, as in ["python3", "agent.py"].'
    return "Install it, or give its path."


def _check_first_line(name: str, content: str) -> None:
    if "\0" in content[:200]:
        return
    _check_saved_for_unix(name, content)
    line = content.partition("\n")[0]
    if not line.startswith("#!"):
        raise _cannot(f"{name} does not begin with #!", "Add that line, or name its interpreter.")
    words = line[2:].split() or [""]
    by_env = PurePath(words[0]).name == "env" and len(words) == 2
    interpreter = words[1] if by_env else words[0]
    if shutil.which(interpreter, path=search_path()) is None:
        missing = PurePath(interpreter).name[:80]
        raise _cannot(f"{name} needs {missing!r}, which is not there", "Correct its first line.")


def _check_saved_for_unix(name: str, content: str) -> None:
    if content.startswith("\ufeff"):
        raise _cannot(f"{name} begins with a byte order mark", "Save it as plain UTF-8.")
    if content.partition("\n")[0].endswith("\r"):
        raise _cannot(f"{name} has Windows line endings", "Save it with LF.")


def _cannot(reason: str, next_step: str) -> BadInput:
    return BadInput(CANNOT_START, f"The command cannot start: {reason}.", next_step)
