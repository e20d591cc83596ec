"""Refuse text that holds a secret, since a repair's history can never be edited."""

import re

from agentlab.core.errors import BadInput
from agentlab.core.redaction import PAIR_IN_PROSE, SECRETS_IN_CODE
from agentlab.core.settings import environment
from agentlab.process.environment import credentials_among


def secret_in(text: str, *, code: bool = False) -> str | None:
    """Return the kind and line of the first secret in a text, and never its value."""
    kinds = [
        *SECRETS_IN_CODE.items(),
        *([] if code else [("a key or password pair", PAIR_IN_PROSE)]),
    ]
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
