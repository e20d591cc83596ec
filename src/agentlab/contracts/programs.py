"""How a file names a program to run, and the variables to pass to it."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


def _a_list(example: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
            raise ValueError(f"must be a list of {example}")
        return given

    return BeforeValidator(check)


def _can_be_run(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise ValueError("must begin with a program")
    if any("\0" in word for word in words):
        raise ValueError("cannot hold a NUL")
    in_a_shell = any(PurePath(word).name in SHELLS for word in words)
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


Command = Annotated[
    tuple[str, ...],
    _a_list('words in quotes, such as ["python3", "agent.py"]'),
    AfterValidator(_can_be_run),
]
Globs = Annotated[tuple[str, ...], _a_list('paths or globs, such as ["prompts/**"]')]
VariableName = Annotated[str, AfterValidator(_is_not_the_labs)]
VariableNames = Annotated[tuple[VariableName, ...], _a_list('names, such as ["MY_KEY"]')]


def without_folders(words: Sequence[str]) -> list[str]:
    """A command as it may be shown: each absolute path, even an option's, is cut to its name."""
    return [re.sub(r"^(-[^=]*=)?/.*/", r"\1", word) for word in words]
