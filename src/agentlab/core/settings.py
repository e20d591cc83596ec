"""The lab's settings, from the environment and then from `.env`, and where its own files are."""

import functools
import io
import os
import re
from pathlib import Path
from typing import Literal

import platformdirs
from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agentlab.core.errors import BadInput
from agentlab.core.files import read_text
from agentlab.core.models import explain

PACKAGE = Path(__file__).resolve().parents[1]
_LAB_VARIABLE = re.compile(r"\bAGENTLAB_\w+|\b\w+_(API_KEY|BASE_URL)\b")


class Settings(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: f"AGENTLAB_{name.upper()}", validate_by_name=True, frozen=True
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("agentlab"))
    database_url: str | None = Field(default=None, repr=False)
    signing_key_file: Path | None = None
    local_execution: bool = True
    operator_token: str | None = Field(default=None, repr=False)
    allowed_hosts: str = ""
    review_model: str | None = None
    review_base_url: str | None = None
    review_max_bytes: int = Field(default=512 * 1024, gt=0)
    chromium: str | None = None
    sandbox: Literal["bubblewrap", "docker"] | None = None
    sandbox_image: str = Field(default="python:3.13-slim", pattern=r"^\w[\w.:/@-]*$")

    @field_validator("home", "signing_key_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @property
    def captures(self) -> Path:
        return self.home / "captures"


def environment() -> dict[str, str]:
    """Return the process's variables over those in `./.env`. An empty value counts as unset."""
    file = Path(".env")
    saved = _parse_env(read_text(file)) if file.is_file() else {}
    return {name: value for name, value in [*saved.items(), *os.environ.items()] if value}


def _parse_env(text: str) -> dict[str, str | None]:
    """Parse `.env`. Other programs may share it, so only a broken line of the lab's is an error."""
    readable = []
    for line in parse_stream(io.StringIO(text)):
        original = line.original.string
        if not line.error:
            readable.append(original)
        elif name := _LAB_VARIABLE.search(original):
            raise BadInput(
                "invalid_setting",
                f"The line in .env that sets {name[0]} cannot be read.",
                "Write it as NAME=value, and close any quote.",
            )
    return dotenv_values(stream=io.StringIO("".join(readable)))


def load_settings() -> Settings:
    try:
        return Settings.model_validate(environment(), by_name=False)
    except ValidationError as error:
        raise BadInput(
            "invalid_setting", f"{explain(error)}.", "Correct it in the environment or in .env."
        ) from None


@functools.cache
def bundled(folder: str) -> Path:
    """Return a folder that ships with the lab: inside a wheel's package, or in a checkout."""
    packaged = PACKAGE / "_bundled"
    return (packaged if packaged.is_dir() else PACKAGE.parents[1]) / folder
