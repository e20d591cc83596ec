"""Refusing text that holds a secret. A repair's history can never be edited to take one out."""

import re

from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import environment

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
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----",
    "an sk- key": r"(?<![\w-])[sr]k(-|_live_|_test_)(?=[\w-]*\d|\w{20})[\w-]{12,}",
    "an AWS access key": r"\b(AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})",
    "a Slack token": r"\bxox[abeprs]-[\w-]{10,}",
    "a Google API key": r"\bAIza[\w-]{30,}",
    "a model provider's key": r"\b(hf_|gsk_|xai-|vck_)[A-Za-z0-9]{30,}",
    "a JSON web token": r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+",
    "a trial's token": r"\blab_[0-9a-f]{48}\b",
    "a bearer token": r"(?i)\bbearer[ \t]+(?=[\w.~+/=-]*\d|[\w~+/=-]{20})[\w.~+/=-]{8,}",
    "basic credentials": r"(?i)authorization\W{1,5}basic[ \t]+[a-z0-9+/]{12,}",
    "a password in an address": rf"(?i)://[^\s/:\"'@]{{0,200}}:{_PLACEHOLDER}[^\s/\"'@]{{1,200}}@",
    "a key or password pair": (rf"{_PAIR}((: \w+)?[ \t]*[=:][ \t]*{_QUOTED}|(=|:[ \t]*){_BARE})"),
}
# Outside code there are no variables, so any word after the sign is the value, unless it is a call.
_IN_PROSE = rf"{_PAIR}[ \t]*=(?!=)[ \t]*{_PLACEHOLDER}(?![\w.]+[(\[])[^\s\"'`]{{4,}}"
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE)$")
_SHORTEST_VALUE = 12


def secret_in(text: str, *, code: bool = False) -> str | None:
    """The kind of the first secret and its line, and never its value."""
    kinds = [*_KINDS.items(), *([] if code else [("a key or password pair", _IN_PROSE)])]
    kinds += [
        (f"the value of {name}", re.escape(value))
        for name, value in environment().items()
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_VALUE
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
