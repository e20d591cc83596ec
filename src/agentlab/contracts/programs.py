"""How a file names a program to run, and the variables to pass to it."""

import re
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


def _is_a_list(command: Any) -> Any:
    if isinstance(command, str):
        raise ValueError('must be a list of words, such as ["python3", "agent.py"]')
    return command


def _can_be_run(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise ValueError("must begin with a program")
    if any("\0" in word for word in words):
        raise ValueError("cannot hold a NUL")
    in_a_shell = any(PurePath(word).name in _SHELLS for word in words)
    scripts = [after for flag, after in pairwise(words) if re.fullmatch(r"-[a-z]*c", flag)]
    if "{task}" in words[0] or (in_a_shell and any("{task}" in each for each in scripts)):
        raise ValueError('would run the task as code. In a shell, write "$AGENTLAB_TASK"')
    return words


def _is_not_the_labs(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of a variable, such as MY_KEY, and not its value")
    if name.upper().startswith("AGENTLAB_"):
        raise ValueError("the lab's own AGENTLAB_ variables are never passed on")
    return name


Command = Annotated[tuple[str, ...], BeforeValidator(_is_a_list), AfterValidator(_can_be_run)]
VariableName = Annotated[str, AfterValidator(_is_not_the_labs)]
