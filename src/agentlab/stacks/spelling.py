"""How the values in `stack.toml` are spelt, each with the words that correct a wrong one."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _digits(value: Any) -> Any:
    """Only whole numbers: 3.10 would lose its zero, and programs spell `true` in many ways."""
    if isinstance(value, bool | float):
        raise ValueError("put it in quotes")
    return str(value) if isinstance(value, int) else value


def _words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('a command is a list of words, as in ["sh", "-c", "echo hello"]')
    return value


_LOWER = "use up to 31 of a-z, 0-9 and {}, starting with a letter"

Name = Annotated[str, _like(r"[a-z][a-z0-9-]{0,30}", _LOWER.format("hyphens"))]
ServiceName = Annotated[
    str, _like(r"[a-z][a-z0-9_-]{0,30}", _LOWER.format("hyphens or underscores"))
]
Identifier = Annotated[
    str,
    _like(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and underscores, with no digit first"),
]
FileName = Annotated[str, _like(r"\w[\w.-]{0,99}", "give a plain name, with no folder")]
Source = Annotated[
    str, _like(r"[^/~\x00][^\x00]{0,200}", "give a path or pattern from the stack file's folder")
]
Text = Annotated[str, _like(r"[^\x00]*", "take out the NUL character"), BeforeValidator(_digits)]
Command = Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_words)]
ProbePath = Annotated[
    str, _like(r"/[!-~]{0,2000}", "start with /, leave the host out, and percent-encode the rest")
]
Bearer = Annotated[str, _like(r"[!-~]+", 'give the token alone, with no "Bearer" and no spaces')]
