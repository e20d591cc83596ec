"""Validate the `[settings]` of an agent file, and refuse those that the lab must control."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, ValidationError, field_validator

from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Table, explain
from agentlab.core.redaction import CREDENTIAL_SETTING

CapField = Literal["max_tokens", "max_completion_tokens"]
Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

_DEFEATS_THE_CAP = re.compile(r"max_(\w+_)?tokens|(n|num)_predict|n|n_cmpl|best_of")
_SET_BY_THE_LAB = re.compile(r"models?|messages|input|system|instructions|tools|stream|background")


class Tuning(Table):
    model_config = ConfigDict(strict=True)

    max_tokens: int | None = Field(default=None, gt=0)
    max_tokens_field: CapField | None = None
    # Less than a run's default time, so that a remote server which hangs is the one blamed.
    timeout: float = Field(default=240, gt=0, le=3_600)
    tool_choice: Literal["required", "auto"] = "required"
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: list[str] | None = None
    parallel_tool_calls: bool | None = None
    thinking: bool | Effort | None = None
    reasoning_effort: Literal["none"] | Effort | None = Field(
        default=None,
        validation_alias=AliasChoices(
            "reasoning_effort", "openai_reasoning_effort", "anthropic_effort"
        ),
    )
    cache: bool | None = None
    extra_body: Json | None = None

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_request_to_the_lab(cls, body: Json | None) -> Json | None:
        for name in body or {}:
            if _DEFEATS_THE_CAP.fullmatch(name):
                raise ValueError(f"`{name}` would defeat the output cap, which is `max_tokens`")
            if _SET_BY_THE_LAB.fullmatch(name):
                raise ValueError(f"`{name}` is set by the lab")
        try:
            canonical(body)
        except (TypeError, ValueError):
            raise ValueError("must hold only what JSON can: no dates, nan or inf") from None
        return body


def read_tuning(settings: Json) -> Tuning:
    for name in _names(settings):
        if CREDENTIAL_SETTING.search(name):
            raise BadInput(
                "invalid_settings",
                f"[settings] is saved with every run, and `{name}` could hold a credential.",
                "Put the key in a variable, and name that variable in `api_key_env`.",
            )
    try:
        return Tuning.model_validate(settings)
    except ValidationError as error:
        raise BadInput(
            "invalid_settings",
            f"In [settings], {explain(error)}.",
            f"The settings are {', '.join(Tuning.model_fields)}.",
        ) from None


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _names(item)
