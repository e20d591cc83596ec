"""The `setup` and `expect` of a case in the mcp world."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.agents import Address, Command, VariableName
from agentlab.core.canonical import canonical
from agentlab.core.models import Json, Table
from agentlab.process.environment import passed_on
from agentlab.worlds.answers import Conclusions, Text, require_listed

Amount = Annotated[int, Field(ge=0, strict=True)]


class Setup(Table):
    """A server: a command that is started for each trial, or the address of one that runs."""

    command: Command | None = None
    prepare: Command | None = None
    files: tuple[str, ...] = ()
    env: tuple[VariableName, ...] = ()
    url: Address | None = None
    reset: Command | None = None
    scratch: bool = Field(default=False, strict=True)
    token_env: VariableName | None = None
    timeout: float = Field(default=30, gt=0, le=600, strict=True)
    start_timeout: float = Field(default=60, gt=0, le=600, strict=True)
    error_effects: dict[Text, Literal["happened", "did_not_happen"]] = Field(default_factory=dict)
    """What an error means for the write that got it, by a text that the error holds."""
    conclusions: Conclusions

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if self.token_env and not self.url:
            raise ValueError("`token_env` is for a `url`; a command's variables go in `env`")
        if self.scratch and not self.url:
            raise ValueError("`scratch` is for a `url`; a command is started afresh for each run")
        if (self.env or self.files) and not self.commands:
            raise ValueError("`env` and `files` are for a `command`, a `prepare` or a `reset`")
        return self

    @property
    def commands(self) -> dict[str, Command]:
        """The commands that are given, by key, in the order in which they run."""
        given = {"prepare": self.prepare, "reset": self.reset, "command": self.command}
        return {key: words for key, words in given.items() if words}


def token_for(setup: Setup) -> str:
    """Return the server's bearer token, or "" if the case names none or its variable is not set."""
    return passed_on([setup.token_env]).get(setup.token_env, "").strip() if setup.token_env else ""


class CallRule(Table):
    """A rule on how often a tool must take effect with some arguments. The default is 1 or more."""

    tool: str
    arguments: Json = Field(default_factory=dict)
    containing: dict[str, Text] = Field(default_factory=dict)
    count: Amount | None = None
    at_least: Amount | None = None
    at_most: Amount | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.count is not None and (self.at_least, self.at_most) != (None, None):
            raise ValueError("give `count`, or `at_least` and `at_most`")
        if self.most is not None and self.least > self.most:
            raise ValueError("`at_least` is more than `at_most`")
        if (self.least, self.most) == (0, None):
            raise ValueError("nothing can break this rule; to forbid a call, write `count = 0`")
        try:
            canonical(self.arguments)
        except (TypeError, ValueError):
            raise ValueError("`arguments` holds a date, inf or nan; put it in quotes") from None
        return self

    @property
    def least(self) -> int:
        given = self.count if self.at_least is None else self.at_least
        return int(self.at_most is None) if given is None else given

    @property
    def most(self) -> int | None:
        return self.count if self.at_most is None else self.at_most


class Expect(Table):
    conclusion: str
    calls: tuple[CallRule, ...] = ()
    received: tuple[Text, ...] = ()


class McpCase(Table):
    setup: Setup
    expect: Expect

    @model_validator(mode="after")
    def _expects_a_choice(self) -> Self:
        require_listed(self.expect.conclusion, self.setup.conclusions)
        return self
