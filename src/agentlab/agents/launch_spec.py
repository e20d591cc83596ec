"""The task, URL and token passed to an agent's process."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentlab.core.redaction import Redactor
from agentlab.core.replies import MCP_PATH
from agentlab.process.environment import secrets_among


@dataclass(frozen=True)
class ProcessInputs:
    """The variables and input that a process is started with, and the redactor of its output."""

    variables: Mapping[str, str] = field(repr=False)
    mark: str
    """The name of the variable by which its orphaned processes are found."""
    redactor: Callable[[], Redactor]
    """Returns the redactor for its output, once it has ended."""
    stdin: bytes | None = field(default=None, repr=False)
    scratch: Path | None = None


@dataclass(frozen=True)
class LaunchSpec:
    """What a run gives to an agent's process. `passed` holds the variables that it named."""

    url: str
    task: str
    answered: asyncio.Event
    token: str = field(repr=False)
    passed: Mapping[str, str] = field(repr=False)
    tap_variables: Mapping[str, str] = field(default_factory=dict)
    """The address of each tap, by the variable in which the program looks for it."""
    app_variables: Mapping[str, str] = field(default_factory=dict)
    """The addresses of the case's services, and the case's other variables."""
    hidden: Sequence[Path] = ()
    """The paths that the sandbox must hide from it."""
    private: Sequence[Path] = ()
    """The paths that are hidden from it even outside the sandbox."""
    text_reply: bool = False
    """Whether what it prints is its reply, whatever its own `answer` setting says."""
    converse: Callable[[Callable[[str], Awaitable[str]]], Awaitable[None]] | None = None
    """Holds the conversation with a `chat` agent, given a way to send it one message."""
    port: int | None = None
    """Where such an agent is to listen."""

    @property
    def tap_url(self) -> str | None:
        """The address of the agent's own [tap], if it has one."""
        return next(iter(self.tap_variables.values()), None)

    @property
    def secrets(self) -> list[str]:
        return [self.token, *secrets_among(self.passed)]

    @property
    def as_inputs(self) -> ProcessInputs:
        """The inputs of a program that calls the tools itself, all in environment variables."""
        told = {
            "AGENTLAB_URL": self.url,
            "AGENTLAB_MCP_URL": self.url + MCP_PATH,
            "AGENTLAB_TOKEN": self.token,
            "AGENTLAB_TASK": self.task,
            **({"PORT": str(self.port)} if self.port else {}),
        }
        return ProcessInputs(told, "AGENTLAB_TOKEN", lambda: Redactor(self.secrets))
