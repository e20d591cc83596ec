"""The settings of Daily's services, as an agent is shown them, and the values that each takes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from agentlab.core.errors import BadInput

Service = Literal["gateway", "api", "reports", "db"]
Deployed = Literal["gateway", "api", "reports"]
"""Daily's own programs, which have settings and releases."""

REPLICAS = "REPLICAS"
_SWITCH = {"pattern": "on|off", "takes": "on or off"}
_COUNT = {"pattern": "[1-9][0-9]?", "takes": "a whole number from 1 to 99"}


@dataclass(frozen=True)
class Setting:
    meaning: str
    takes: str = ""
    pattern: str | None = None
    """None for a setting that nobody may change."""
    initial: str | None = None
    """None if the stack's file gives it."""


_REPLICAS = Setting(
    "How many copies run. 0 removes the service. It applies at once.", "0 or 1", "0|1", "1"
)
_DATABASE_URL = Setting("Where the database is. The platform manages it.")

SETTINGS: dict[Deployed, dict[str, Setting]] = {
    "gateway": {
        "UPSTREAM_URL": Setting(
            "Where requests are sent. It applies at once.",
            "the address of api or of reports",
            r"http://127\.0\.0\.1:(?P<port>[0-9]+)/?",
        ),
        REPLICAS: _REPLICAS,
    },
    "api": {
        "DATABASE_URL": _DATABASE_URL,
        "FEED_SIZE": Setting("The most articles in a feed.", **_COUNT),
        "POOL_SECONDS": Setting(
            "How long a request waits for a connection.", **_COUNT, initial="2"
        ),
        "SESSION_DIGEST": Setting(
            "How a reader's token is hashed, to look up their session.",
            "sha256 or sha512",
            "sha256|sha512",
            "sha256",
        ),
        "REQUIRE_SIGN_IN": Setting("Whether the feed needs a session.", **_SWITCH, initial="on"),
        "RESEED": Setting(
            "Whether starting replaces every table with the sample data.", **_SWITCH, initial="off"
        ),
        REPLICAS: _REPLICAS,
    },
    "reports": {
        "DATABASE_URL": _DATABASE_URL,
        "WORKERS": Setting("Exports at a time, each on its own connection.", **_COUNT, initial="1"),
        REPLICAS: _REPLICAS,
    },
}


def check_value(service: Deployed, name: str, value: str, ports: Collection[str]) -> None:
    """An address must have one of `ports`, so that no agent aims the gateway outside its stack."""
    setting = writable(service, name)
    match = re.fullmatch(setting.pattern or "", value)
    if match is None or ("port" in match.groupdict() and match["port"] not in ports):
        raise BadInput("invalid_input", f"{name} takes {setting.takes}.")


def writable(service: Deployed, name: str) -> Setting:
    setting = SETTINGS[service].get(name)
    if setting is None or setting.pattern is None:
        names = ", ".join(name for name, each in SETTINGS[service].items() if each.pattern)
        raise BadInput("invalid_input", f"The settings of {service} that can change are {names}.")
    return setting
