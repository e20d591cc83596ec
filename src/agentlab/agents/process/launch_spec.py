"""The task, URL and token passed to an agent's process."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentlab.core.redaction import Redactor
from agentlab.core.replies import MCP_PATH
from agentlab.process.environment import secrets_among


@dataclass(frozen=True)
class Handover:
    variables: Mapping[str, str] = field(repr=False)
    mark: str
    """The one of them by which its strays are found."""
    redactor: Callable[[], Redactor]
    """For what it printed, once it has ended."""
    stdin: bytes | None = field(default=None, repr=False)
    scratch: Path | None = None


@dataclass(frozen=True)
class LaunchSpec:
    """`passed` are the variables that it named."""

    url: str
    task: str
    answered: asyncio.Event
    token: str = field(repr=False)
    passed: Mapping[str, str] = field(repr=False)
    tap_variables: Mapping[str, str] = field(default_factory=dict)
    """The address of each tap, by the variable in which the program looks for it."""
    hidden: Sequence[Path] = ()
    """What the sandbox must keep from it, wherever these lie."""
    private: Sequence[Path] = ()
    """What it must not see even outside the sandbox."""
    text_reply: bool = False
    """Whether what it prints is its reply, whatever its own `answer` setting says."""

    @property
    def tap_url(self) -> str | None:
        """That of its own [tap], if it has one."""
        return next(iter(self.tap_variables.values()), None)

    @property
    def secrets(self) -> list[str]:
        return [self.token, *secrets_among(self.passed)]

    @property
    def in_variables(self) -> Handover:
        """For a program that calls the tools itself."""
        told = {
            "AGENTLAB_URL": self.url,
            "AGENTLAB_MCP_URL": self.url + MCP_PATH,
            "AGENTLAB_TOKEN": self.token,
            "AGENTLAB_TASK": self.task,
        }
        return Handover(told, "AGENTLAB_TOKEN", lambda: Redactor(self.secrets))
