"""Build a program's environment: a few basic variables, and those that it names."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentlab.core.redaction import CREDENTIAL_VARIABLE, SECRET_VARIABLE
from agentlab.core.settings import environment

_BASIC = ("HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE")
_TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_PYTHON = {
    # So that what it printed before it was ended is not lost in a buffer.
    "PYTHONUNBUFFERED": "1",
    # Python would go on using the bytecode of a file that is edited twice within a second.
    "PYTHONDONTWRITEBYTECODE": "1",
}
_SHORTEST_CREDENTIAL = 12
_SHORTEST_SECRET = 6
_SHORTEST_UNNAMED_SECRET = 16


def search_path() -> str:
    """Return PATH with the lab's own folder last, so that `agentlab tool` is always found."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(
        dict.fromkeys([*filter(None, folders), str(Path(sys.executable).parent)])
    )


def passed_on(names: Sequence[str]) -> dict[str, str]:
    """Look up variables in the lab's environment or its `.env`, leaving out unset ones."""
    known = environment()
    return {name: known[name] for name in names if name in known}


def variables(passed: Mapping[str, str]) -> dict[str, str]:
    basic = {name: os.environ[name] for name in (*_BASIC, *_TRUST) if name in os.environ}
    given = {"PATH": search_path(), **basic, **_PYTHON, **passed}
    if any(name.lower().endswith("_proxy") for name in given):
        # The trial's tools are on loopback, and its token is not for a proxy to see.
        direct = filter(None, [given.get("no_proxy"), given.get("NO_PROXY"), "127.0.0.1"])
        given |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct))
    return given


def secrets_among(passed: Mapping[str, str]) -> list[str]:
    """Return the values that should be redacted.

    A short value under a plain name, as in MODE=fast, would blot out ordinary words.
    """
    return [
        value
        for name, value in passed.items()
        if len(value)
        >= (_SHORTEST_SECRET if SECRET_VARIABLE.search(name) else _SHORTEST_UNNAMED_SECRET)
    ]


def credentials_among(passed: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are plainly credentials, by both name and length."""
    return {
        name: value
        for name, value in passed.items()
        if CREDENTIAL_VARIABLE.search(name) and len(value) >= _SHORTEST_CREDENTIAL
    }


def expand(words: Sequence[str], **values: str) -> list[str]:
    """Replace `{python}` and each of `values` in one pass, so that no value is read again."""
    known = {"python": sys.executable, **values}
    return [
        re.sub(r"\{(\w+)\}", lambda found: known.get(found[1], found[0]), word) for word in words
    ]
