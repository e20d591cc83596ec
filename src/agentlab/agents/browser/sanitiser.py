"""Collecting the secrets that a browser was given, so that they can be redacted by value."""

import re
from collections.abc import Iterable

_SECRET_PARAMETER = (
    r"[\w.-]{0,40}(?:token|key|secret|password|signature|session_?id)|auth|code|jwt|session|si[dg]"
)
_IN_AN_ADDRESS = re.compile(rf"""[?&#;](?:{_SECRET_PARAMETER})=([^\s&#"'<>\\]+)""", re.IGNORECASE)

# A shorter value, as in theme=dark, would blot out ordinary words wherever they stood.
_SHORTEST_LEARNT = 12


def secrets_in(addresses: Iterable[str], cookies: Iterable[str]) -> set[str]:
    """What the browser was given, so that it is also cleared where it stands alone."""
    tokens = [token for address in addresses for token in _IN_AN_ADDRESS.findall(address)]
    return {value for value in (*tokens, *cookies) if len(value) >= _SHORTEST_LEARNT}
