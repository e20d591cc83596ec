"""An agent's definition, and the frozen version of it that a run names."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.models import Json, Model, Table

AgentKind = Literal["model", "rule-based", "person"]


class Limits(Table):
    """What one run may use. With no `cost_usd`, the limit is $1 for as long as cost is known."""

    input_tokens: int = Field(default=500_000, gt=0, strict=True)
    output_tokens: int = Field(default=20_000, gt=0, strict=True)
    cost_usd: float | None = Field(default=None, ge=0, strict=True)
    model_calls: int = Field(default=30, gt=0, strict=True)
    tool_calls: int = Field(default=1_000, gt=0, strict=True)
    # A grant lasts an hour, so a longer run would lose its tools.
    seconds: float = Field(default=300, gt=0, le=3_600, strict=True)


class Price(Table):
    """USD per million tokens. Cached input costs the same as other input unless it is priced."""

    input: float = Field(ge=0, strict=True)
    output: float = Field(ge=0, strict=True)
    cached_input: float | None = Field(default=None, ge=0, strict=True)


class AgentDefinition(Table):
    """The keys of an agent file."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/+-]{0,119}$")
    description: str = ""
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    instructions: str | None = None
    settings: Json = Field(default_factory=dict)
    limits: Limits = Field(default_factory=Limits)
    price: Price | None = None
    program: str | None = None

    @field_validator("base_url")
    @classmethod
    def _holds_no_credential(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("must be an address such as http://127.0.0.1:8080/v1")
            if "@" in parts.netloc or parts.query:
                raise ValueError("is saved with every run, so put credentials in `api_key_env`")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not (name.isascii() and name.isidentifier()):
            raise ValueError("must be the name of a variable, such as MY_KEY, and not the key")
        return name

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.model is not None and self.program is not None:
            raise ValueError("give `model` or `program`, not both")
        return self

    @property
    def kind(self) -> AgentKind:
        if self.model is not None:
            return "model"
        return "person" if self.program is None else "rule-based"


class AgentRef(Model):
    name: str
    kind: AgentKind
    sha256: str


class Agent(Model):
    """One version of an agent: its definition and the text of each file that it names."""

    definition: AgentDefinition
    files: dict[str, str] = Field(default_factory=dict)
    as_on_disk: bool = True
    """False for a recalled version, or a file with options laid over it. No part of the version."""

    @property
    def manifest(self) -> bytes:
        """The document whose hash is the version. Defaults are left out, so new keys keep it."""
        return canonical(
            {
                "definition": self.definition.model_dump(exclude_defaults=True),
                "files": {name: sha256(text.encode()) for name, text in self.files.items()},
            }
        )

    @property
    def ref(self) -> AgentRef:
        definition = self.definition
        return AgentRef(name=definition.name, kind=definition.kind, sha256=sha256(self.manifest))

    @property
    def instructions(self) -> str:
        return self.files[self.definition.instructions] if self.definition.instructions else ""
