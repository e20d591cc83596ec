"""Refusing text that holds a secret. A repair's history can never be edited to take one out."""

import re

from agentlab.core.errors import BadInput
from agentlab.core.redaction import API_KEYS, JWT, PRIVATE_KEY
from agentlab.core.settings import environment
from agentlab.process.environment import credentials_among

_NAMED = r"(?:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|pass(?:word|wd|phrase)|token)"
_PAIR = rf"(?i){_NAMED}[\"']?"
_STAND_INS = "none|null|true|false|string|value|password|unused|dummy|ollama|not[_-]needed"
_PLACEHOLDER = (
    rf"(?![<$%{{\[*]|your|redacted|placeholder|xxx|[\w-]*(?:\.{{3}}|…)|(?:{_STAND_INS})(?![\w-]))"
)
# In quotes, anything but the name of a variable.
_VARIABLE = r"(?-i:[A-Z]+|[A-Z\d]+(?:_[A-Z\d]+)+)[\"']"
_QUOTED = rf"[\"']{_PLACEHOLDER}(?!{_VARIABLE})[^\s\"'{{}}]{{6,}}[\"']"
# With no quotes it has a digit and a letter, and is not used as code uses a name.
_BARE = r"(?=[\w+/~!@#-]*\d)(?=[\d_]*[a-z])[\w+/~!@#-]{6,}+(?![(\[),]|\.\S| =)"

_KINDS = {
    "a private key": PRIVATE_KEY,
    **{kind: rf"(?<![\w-])(?:{shape})" for kind, (_, shape) in API_KEYS.items()},
    "a JSON web token": rf"(?<![\w-]){JWT}",
    # Redaction hides whatever follows these words. Source code has names and placeholders there.
    "a bearer token": r"(?i)\bbearer[ \t]+(?=[\w.~+/=-]*\d|[\w~+/=-]{20})[\w.~+/=-]{8,}",
    "basic credentials": r"(?i)authorization\W{1,5}basic[ \t]+[a-z0-9+/]{12,}",
    "a password in an address": rf"(?i)://[^\s/:\"'@]{{0,200}}:{_PLACEHOLDER}[^\s/\"'@]{{1,200}}@",
    "a key or password pair": (rf"{_PAIR}((: \w+)?[ \t]*[=:][ \t]*{_QUOTED}|(=|:[ \t]*){_BARE})"),
}
# Outside code there are no variables, so any word after the sign is the value, unless it is a call.
_IN_PROSE = rf"{_PAIR}[ \t]*=(?!=)[ \t]*{_PLACEHOLDER}(?![\w.]+[(\[])[^\s\"'`]{{4,}}"


def secret_in(text: str, *, code: bool = False) -> str | None:
    """The kind of the first secret and its line, and never its value."""
    kinds = [*_KINDS.items(), *([] if code else [("a key or password pair", _IN_PROSE)])]
    kinds += [
        (f"the value of {name}", re.escape(value))
        for name, value in credentials_among(environment()).items()
    ]
    for kind, pattern in kinds:
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            return f"{kind} on line {line}" if "\n" in text.strip() else kind
    return None


def refuse_secrets(text: str, what: str, *, code: bool = False) -> None:
    if kind := secret_in(text, code=code):
        raise BadInput(
            "holds_secret",
            f"{what} holds what looks like {kind}, so nothing was saved.",
            "Take it out. An agent can read a secret from a variable that `env` names.",
        )
