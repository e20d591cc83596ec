"""The two forms of answer: a plain reply, and a diagnosis to which a world adds a conclusion."""

import functools
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, ValidationInfo, create_model, field_validator
from pydantic.json_schema import SkipJsonSchema

from agentlab.core.canonical import parse_json
from agentlab.core.models import Json, Model

_NESTED = ("{", "[", "null")


class AnswerPart(Model):
    @field_validator("*", mode="before")
    @classmethod
    def _unwrap(cls, value: Any, info: ValidationInfo) -> Any:
        """Parse a nested object or list that came as a JSON string, as models often send it."""
        wants_text = cls.model_fields[info.field_name or ""].annotation is str
        if isinstance(value, str) and not wants_text and value.lstrip().startswith(_NESTED):
            with suppress(ValueError):
                return parse_json(value)
        return value


class Answer(AnswerPart):
    diagnosis: str = Field(description="What happened, and why you think so.")
    evidence_ids: list[str] = Field(
        description="The `id` of each record that supports the diagnosis, as a tool returned it."
    )
    uncertainty: str = Field(description="What the evidence does not establish.")

    @field_validator("diagnosis")
    @classmethod
    def _says_something(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("must not be blank")
        return text


class UncitedAnswer(Answer):
    # Citations are not asked for. Any that an agent gives are still taken, and checked.
    diagnosis: str = Field(description="What you have to tell the user.")
    evidence_ids: SkipJsonSchema[list[str]] = Field(default_factory=list)
    uncertainty: str = Field(default="", description="What you are not sure of.")


@functools.lru_cache(maxsize=256)
def answer_among(conclusions: tuple[str, ...], *, cited: bool = True) -> type[Answer]:
    choice: Any = Literal[conclusions]
    field = Field(description="The one of these that the evidence supports.")
    base = Answer if cited else UncitedAnswer
    return create_model("Conclusion", __base__=base, conclusion=(choice, field))


def answer_from_reply(text: str) -> Json:
    """Return a plain reply as it is saved in a run."""
    return {"reply": text}


def reply_in(answer: Json | None) -> str:
    """Return the text of a saved plain reply, or "" for any other answer."""
    return str(answer["reply"]) if answer and answer.keys() == {"reply"} else ""


def cited_ids(answer: Any) -> list[str]:
    """Return every ID that an answer cites, in any role, each once and in order."""
    if isinstance(answer, list):
        return list(dict.fromkeys(each for part in answer for each in cited_ids(part)))
    if not isinstance(answer, dict):
        return []
    cited: list[str] = list(answer.get("evidenceIds") or ())
    for name, value in answer.items():
        cited += value if name.endswith("EvidenceIds") else cited_ids(value)
    return list(dict.fromkeys(cited))
