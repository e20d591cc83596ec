"""The short way to write a world: a class whose fields are its state, and its methods tools."""

import warnings
from random import Random
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from agentlab.core.errors import BadInput
from agentlab.core.results import Check

# The lab uses none of the attributes that a field of a world can hide.
warnings.filterwarnings(
    "ignore", r'Field name ".*" in ".*" shadows an attribute in parent "(Data|SimpleWorld)"'
)


class Data(BaseModel):
    """A part of a world's state, or a case's `[expect]`. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_assignment=True, protected_namespaces=()
    )


class SimpleWorld(Data):
    """Fields are the state, which a case's `[setup]` fills. Nothing else lasts between calls."""

    version: ClassVar[int] = 1
    """Raise it whenever `check` could decide a saved run differently."""

    conclusions: tuple[str, ...] = ("done", "not_done")
    """The choices for an answer's `conclusion`. With none, agents reply in plain text."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.__class_vars__ -= cls.__pydantic_fields__.keys()  # A field may be named `version`.

    def start(self, random: Random) -> None:
        """Vary the starting state. `random` is seeded by the run."""

    def check(self, run: Any, expect: Any) -> Check:
        """Judge the final state, from saved data alone. `[expect]` is read as `expect`'s type."""
        raise NotImplementedError


class Refusal(BadInput):
    """Raised by a tool to refuse a call. The agent is told why, and the state does not change."""

    def __init__(self, message: str, *, code: str = "invalid_input") -> None:
        super().__init__(code, message)


def member_of(world: type[SimpleWorld], name: str) -> Any:
    """The nearest `start`, `check` or `version` that is neither a field nor a tool of that name."""
    found = (vars(base)[name] for base in world.__mro__ if name in vars(base))
    return next(each for each in found if not hasattr(each, "role"))
