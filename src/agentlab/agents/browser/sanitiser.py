"""Clearing tokens in addresses, cookies and keys out of whatever text an app's run saves."""

import re
from collections.abc import Iterable, Mapping

from agentlab.contracts.redaction import PATTERNS, Redactor

_SECRET_PARAMETER = (
    r"[\w.-]{0,40}(?:token|key|secret|password|signature|session_?id)|auth|code|jwt|session|si[dg]"
)
_IN_AN_ADDRESS = re.compile(rf"""[?&#;](?:{_SECRET_PARAMETER})=([^\s&#"'<>\\]+)""", re.IGNORECASE)
# As a header, as an assignment to `document.cookie`, or as a field in JSON.
_COOKIES = re.compile(
    r"""\bcookies?\\?["']?[ \t]*[:=][ \t]*\[?\\?["']?"""
    r"""([^\s=;"'\\]{1,200}=(?:(?<==)"[^"\r\n,]*"|[^\r\n"'\\])*)""",
    re.IGNORECASE,
)
# As a header, a variable or a field. The length spares prose and counts, as in `token: 12`.
_NAMED = re.compile(
    r"""(?:token|secret|password|api[_-]?key)\\?["']?[ \t]*[:=][ \t]*\\?["']?([\w.~+/=-]{12,})""",
    re.IGNORECASE,
)
APP_PATTERNS: Mapping[str, re.Pattern[str]] = {
    **PATTERNS,
    "urlToken": _IN_AN_ADDRESS,
    "cookie": _COOKIES,
    "namedSecret": _NAMED,
}

# A shorter value, as in theme=dark, would blot out ordinary words wherever they stood.
_SHORTEST_LEARNT = 12


def sanitiser(secrets: Iterable[str]) -> Redactor:
    return Redactor(secrets, APP_PATTERNS)


def secrets_in(addresses: Iterable[str], cookies: Iterable[str]) -> set[str]:
    """What the browser was given, so that it is also cleared where it stands alone."""
    tokens = [token for address in addresses for token in _IN_AN_ADDRESS.findall(address)]
    return {value for value in (*tokens, *cookies) if len(value) >= _SHORTEST_LEARNT}
