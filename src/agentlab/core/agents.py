"""An agent's definition, and the frozen version of it that a run names."""

import operator
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agentlab.core.canonical import canonical, sha256
from agentlab.core.files import as_bytes
from agentlab.core.models import Json, Model, Table

SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


def _a_list(example: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
            raise ValueError(f"must be a list of {example}")
        return given

    return BeforeValidator(check)


def _can_be_run(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or not words[0].strip():
        raise ValueError("must begin with a program")
    if any("\0" in word for word in words):
        raise ValueError("cannot hold a NUL")
    in_a_shell = any(PurePath(word).name in SHELLS for word in words)
    scripts = [after for flag, after in pairwise(words) if re.fullmatch(r"-[a-z]*c", flag)]
    if "{task}" in words[0] or (in_a_shell and any("{task}" in each for each in scripts)):
        raise ValueError('would run the task as code. In a shell, write "$AGENTLAB_TASK"')
    return words


def _is_passable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of a variable, such as MY_KEY, and not its value")
    if name.upper().startswith("AGENTLAB_"):
        raise ValueError("the lab's own AGENTLAB_ variables are never passed on")
    return name


Command = Annotated[
    tuple[str, ...],
    _a_list('words in quotes, such as ["python3", "agent.py"]'),
    AfterValidator(_can_be_run),
]
Globs = Annotated[tuple[str, ...], _a_list('paths or globs, such as ["prompts/**"]')]
VariableName = Annotated[str, AfterValidator(_is_passable_name)]
VariableNames = Annotated[tuple[VariableName, ...], _a_list('names, such as ["MY_KEY"]')]


def without_folders(words: Sequence[str]) -> list[str]:
    """Shorten each absolute path in a command to its name, so that the command can be shown."""
    return [re.sub(r"^(-[^=]*=)?/.*/", r"\1", word) for word in words]


AgentKind = Literal["model", "command", "python", "browser", "rule-based", "person"]
CODE_KINDS = ("command", "python", "browser")

_KINDS: dict[str, AgentKind] = {
    "model": "model",
    "command": "command",
    "python": "python",
    "browser": "browser",
    "program": "rule-based",
}
_FOR_MODELS = ("base_url", "api_key_env", "instructions", "settings")
_FOR_CODE = ("folder", "files", "env", "answer", "isolate", "confine", "tap", "extract")
_NOT_FOR_APPS = ("answer", "extract")

_DEFAULT_LIMITS = {"input_tokens": 500_000, "output_tokens": 200_000, "model_calls": 30}


def _holds_no_credential(url: str) -> str:
    parts = urlsplit(url)
    usable = url.isprintable() and " " not in url and parts.hostname and parts.port != 0
    if parts.scheme not in ("http", "https") or not usable:
        raise ValueError("must be an address such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError(
            "is saved with every run, so give credentials by `api_key_env` or the like"
        )
    return url


def _names_a_variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of a variable, such as MY_KEY, and not the key")
    return name


Address = Annotated[str, AfterValidator(_holds_no_credential)]
KeyName = Annotated[str, AfterValidator(_names_a_variable)]


class Limits(Table):
    """The limits of one run. `with_defaults` fills in those on model calls that are None."""

    input_tokens: int | None = Field(default=None, gt=0, strict=True)
    output_tokens: int | None = Field(default=None, gt=0, strict=True)
    tokens: int | None = Field(default=None, gt=0, strict=True)
    """The limit on input and output tokens together."""
    cost_usd: float | None = Field(default=None, ge=0, strict=True)
    model_calls: int | None = Field(default=None, gt=0, strict=True)
    tool_calls: int = Field(default=1_000, gt=0, strict=True)
    # A grant lasts an hour, so a longer run would lose its tools.
    seconds: float = Field(default=300, gt=0, le=3_600, strict=True)

    def with_defaults(self) -> Self:
        """Fill in the default limits, except on cost: that holds only while the cost is known."""
        return self.model_copy(update=_DEFAULT_LIMITS | self.model_dump(exclude_none=True))

    def within(self, case: "CaseLimits") -> Self:
        """Apply a case's limits, which replace defaults and cap the limits that the agent set."""
        own = self.model_dump(exclude_defaults=True)
        set_by_case = case.model_dump(exclude_none=True).items()
        return self.model_copy(update={key: min(own.get(key, n), n) for key, n in set_by_case})


class CaseLimits(Table):
    model_calls: int | None = Field(default=None, gt=0, strict=True)
    tool_calls: int | None = Field(default=None, gt=0, strict=True)
    seconds: float | None = Field(default=None, gt=0, le=3_600, strict=True)


class Price(Table):
    """Prices in USD per million tokens. Cached input costs as other input unless it is priced."""

    input: float = Field(ge=0, strict=True)
    output: float = Field(ge=0, strict=True)
    cached_input: float | None = Field(default=None, ge=0, strict=True)
    cache_write: float | None = Field(default=None, ge=0, strict=True)
    """The price of input that is written to the cache. By default 1.25 times `input`."""

    @property
    def free(self) -> bool:
        return not (self.input or self.output or self.cached_input or self.cache_write)


class TapSettings(Table):
    """An agent's [tap]. The agent finds the tap's address in `variable`."""

    upstream: Address
    variable: VariableName

    @field_validator("variable")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name in ("PATH", "HOME", "TMPDIR") or name.upper().endswith("_API_KEY"):
            raise ValueError("must be where the agent looks for an address, as OPENAI_BASE_URL is")
        return name


class Extract(Table):
    """The model that reads an agent's prose, named as a model agent's is."""

    model: str
    base_url: Address | None = None
    api_key_env: KeyName | None = None
    settings: Json = Field(default_factory=dict)
    price: Price | None = None


class AppSettings(Table):
    """The settings of the app that a `browser` agent drives."""

    live: bool = Field(default=False, strict=True)
    """Whether the app must call a real model through the tap, with the key that `key` names."""
    key: KeyName = "OPENAI_API_KEY"
    model: str | None = None
    """The model for the adapter to pass on. Setting it here makes it part of the version."""
    home: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    """Where each run's fresh home is made. By default, among the temporary files."""
    start_seconds: float = Field(default=60, gt=0, le=600, strict=True)
    # Four of them and the start must fit in the hour that a grant lasts.
    check_seconds: float = Field(default=180, gt=0, le=720, strict=True)

    def limits(self, given: Limits) -> Limits:
        """Return an app's limits, whose defaults follow from its checks' time and its tokens."""
        tokens = given.tokens or 250_000
        usual: Json = dict.fromkeys(("tokens", "input_tokens", "output_tokens"), tokens)
        usual |= {"model_calls": 200, "seconds": self.start_seconds + 4 * self.check_seconds + 120}
        return Limits(**usual | given.model_dump(exclude_unset=True))


class ChatRequest(Table):
    """How to send one message to an agent that is an HTTP service."""

    path: str = Field(pattern=r"^/\S*$")
    body: Json
    """Its texts may hold {message} and {conversation}. "{messages}" alone is the history."""
    reply: str = ""
    """The dotted name of the reply's text in the JSON. With none, the whole body is the reply."""


class AgentDefinition(Table):
    """The keys of an agent file."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/+-]{0,119}$")
    description: str = ""
    model: str | None = None
    base_url: Address | None = None
    api_key_env: KeyName | None = None
    instructions: str | None = None
    settings: Json = Field(default_factory=dict)
    browser: str | None = None
    app: AppSettings = Field(default_factory=AppSettings)
    limits: Limits = Field(default_factory=Limits, validate_default=True)
    price: Price | None = None
    program: str | None = None
    command: Command | None = None
    python: str | None = None
    folder: str | None = Field(default=None, pattern=r"^[^/\x00][^\x00]*$")
    """The folder, from its file's, in which it runs, and from which its other paths start."""
    files: Globs = ()
    env: VariableNames = ()
    answer: Literal["tool", "stdout"] = "tool"
    chat: Literal["stdio", "openai"] | ChatRequest | None = None
    isolate: bool = Field(default=False, strict=True)
    confine: bool = Field(default=True, strict=True, exclude_if=bool)
    """Whether the lab's keys and answers are hidden from it when it is not isolated."""
    tap: TapSettings | Literal[False] | None = None
    """The agent's own tap. With None, each provider whose key or address is in `env` is tapped."""
    extract: Extract | None = None

    @field_validator("tap", mode="before")
    @classmethod
    def _is_a_table_or_a_switch(cls, tap: object) -> object:
        if isinstance(tap, bool) or tap is None:
            return False if tap is False else None
        if not isinstance(tap, dict | TapSettings):
            raise ValueError("must be false, or a table with `upstream` and `variable`")
        return TapSettings.model_validate(tap)

    @field_validator("python", "browser")
    @classmethod
    def _names_code(cls, target: str | None, info: ValidationInfo) -> str | None:
        if target is not None and not re.fullmatch(r"\w+(\.(?!py:)\w+)*:\w+", target):
            if info.field_name == "browser":
                raise ValueError('must be "module:Adapter", such as "adapter:Chat" for adapter.py')
            raise ValueError('must be "module:function", such as "agent:run" for agent.py')
        return target

    @field_validator("limits")
    @classmethod
    def _app_limits(cls, limits: Limits, info: ValidationInfo) -> Limits:
        app: AppSettings | None = info.data.get("app")
        return app.limits(limits) if app and info.data.get("browser") else limits

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        if len(kinds := [key for key in _KINDS if key in given]) > 1:
            raise ValueError(f"give `{kinds[0]}` or `{kinds[1]}`, not both")
        for key in _FOR_MODELS if self.runs_code else _FOR_CODE:
            if key in given:
                owner = "a `model`" if self.runs_code else "a `command` or `python`"
                raise ValueError(f"`{key}` is only for an agent with {owner}")
        may_be_tapped = self.tap or (self.tap is None and self.env and not self.browser)
        if self.runs_code and self.price and not may_be_tapped:
            raise ValueError("[price] needs a [tap], through which the lab sees the tokens")
        if self.chat and not self.command:
            raise ValueError("`chat` is for an agent with a `command`")
        if self.extract and self.answer != "stdout":
            raise ValueError('[extract] needs answer = "stdout"')
        return self

    @model_validator(mode="after")
    def _suits_an_app(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        if "app" in given and not self.browser:
            raise ValueError("[app] is only for an agent with `browser`")
        for key in given.intersection(_NOT_FOR_APPS) if self.browser else ():
            raise ValueError(f"`{key}` is not for a `browser` agent, whose app gives no answer")
        if self.app.live and not self.tap:
            raise ValueError("a live app needs a [tap], through which the lab sees its model")
        if self.app.live and self.app.key not in self.env:
            raise ValueError(f"a live app needs its key, so add {self.app.key} to `env`")
        return self

    @property
    def kind(self) -> AgentKind:
        given = (kind for key, kind in _KINDS.items() if getattr(self, key) is not None)
        return next(given, "person")

    @property
    def runs_code(self) -> bool:
        return self.kind in CODE_KINDS

    @property
    def target(self) -> str | None:
        """The `module:name` that one of the lab's hosts loads."""
        return self.python or self.browser

    @property
    def extractor(self) -> "AgentDefinition | None":
        return AgentDefinition(name="extractor", **dict(self.extract)) if self.extract else None


class Origin(Model):
    """Where an agent's file was read. It is no part of the version, and its path is never shown."""

    folder: str
    """The folder in which it runs."""
    file: str
    """The path of its file, from that folder."""
    isolated: bool = False
    """Whether it must run in the sandbox whatever its file says, as a repair's candidate must."""
    blind: bool = Field(default=False, exclude_if=operator.not_)
    """Whether it is in a blind test, where it must never run unconfined."""
    from_commit: bool = Field(default=False, exclude_if=operator.not_)
    """Whether it runs among the other files of `revision`, since today's differ."""
    revision: str | None = None
    changes_sha256: str | None = None
    """The hash of the uncommitted changes, if there were any."""


class AgentRef(Model):
    name: str
    kind: AgentKind
    sha256: str


class Agent(Model):
    """One version of an agent: its definition and the text of each file that it names."""

    definition: AgentDefinition
    files: dict[str, str] = Field(default_factory=dict)
    as_on_disk: bool = True
    """Whether it is the file as saved, not recalled or changed by options. It is not hashed."""
    origin: Origin | None = None

    @property
    def manifest(self) -> bytes:
        """The document whose hash is the version. Defaults are left out, so new keys keep it."""
        definition = self.definition.model_dump(exclude_defaults=True)
        if self.definition.browser:  # Its defaults are its own, so one left out would be misread.
            definition["limits"] = self.definition.limits.model_dump(exclude_none=True)
        return canonical(
            {
                "definition": definition,
                "files": {name: sha256(as_bytes(text)) for name, text in self.files.items()},
            }
        )

    @property
    def ref(self) -> AgentRef:
        definition = self.definition
        return AgentRef(name=definition.name, kind=definition.kind, sha256=sha256(self.manifest))

    @property
    def isolated(self) -> bool:
        return self.definition.isolate or bool(self.origin and self.origin.isolated)

    @property
    def instructions(self) -> str:
        return self.files[self.definition.instructions] if self.definition.instructions else ""
