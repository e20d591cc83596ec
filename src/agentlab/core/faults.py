"""Faults that a case plans for its tools, and how a seed settles the choices left open."""

import itertools
import operator
import random
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.models import Json, Table

FaultKind = Literal[
    "refusal",
    "lost_response",
    "late_commit",
    "garbled",
    "delay",
    "stale_read",
    "stale_observation",
    "duplicate_event",
    "evidence_unavailable",
]

MODEL = "model"
"""The `tool` of a fault in an app's calls to its model."""

_MOST_ALTERNATIVES = 1_000
_BEFORE_THE_CALL = ("refusal", "evidence_unavailable", "late_commit", "stale_read")
_OWN_KEYS: dict[FaultKind, set[str]] = {
    "refusal": {"status", "retry_after"},
    "delay": {"seconds"},
    "stale_observation": {"when", "move"},
}
_WAYS: dict[FaultKind, tuple[str, ...]] = {
    "lost_response": ("status", "hang", "reset"),
    "garbled": ("cut", "html"),
}

ErrorStatus = Annotated[int, Field(ge=400, le=599, strict=True)]
Count = Annotated[int, Field(ge=1, strict=True)]


class Fault(Table):
    """A planned fault, which fires on a tool's `call`th call and lasts for `times` calls.

    Before the commit every well-formed call counts. After it, only those that succeeded.
    """

    kind: FaultKind
    tool: str
    call: Count = 1
    times: Count | Literal["always"] = 1
    status: ErrorStatus = 503
    retry_after: int = Field(default=1, ge=0, le=60, strict=True)
    when: Literal["before", "after"] = "after"
    move: str | None = None
    # Left out when unset, so that a fault without them is saved as it always was.
    how: str | None = Field(default=None, exclude_if=operator.not_)
    seconds: float | None = Field(default=None, gt=0, le=3_600, exclude_if=operator.not_)
    arguments: Json = Field(default_factory=dict, exclude_if=operator.not_)
    """Fields that a call must have to be counted."""
    service: str | None = Field(default=None, exclude_if=operator.not_)
    user_says: str | None = Field(default=None, min_length=1, exclude_if=operator.not_)
    """A message that the user of a conversation adds, after the turn in which this fires."""
    lost_status: ErrorStatus = Field(default=504, exclude_if=(504).__eq__)
    """The `status` of a `lost_response`, which has another default than a refusal's."""
    names_a_wait: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the case gave `retry_after`. A 429 has the header in any case."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, keys in _OWN_KEYS.items():
            for key in keys if kind != self.kind else ():
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"`{key}` belongs to a fault of kind {kind}")
        if self.kind == "stale_observation" and self.move is None:
            raise ValueError("a stale_observation needs the `move` that another actor makes")
        if self.kind == "delay" and self.seconds is None:
            raise ValueError("a delay needs its `seconds`")
        if self.how and self.how not in (ways := _WAYS.get(self.kind, ())):
            choices = f"is one of {', '.join(ways)}" if ways else "does not apply"
            raise ValueError(f"for a fault of kind {self.kind}, `how` {choices}")
        return self

    @property
    def point(self) -> Literal["before", "after"]:
        return "before" if self.kind in _BEFORE_THE_CALL else self.when

    @property
    def as_written(self) -> Json:
        """Spell it as a case's file would, with no key that has its default."""
        keys = self.model_dump(exclude_defaults=True, exclude={"names_a_wait"})
        keys |= {"retry_after": self.retry_after} if self.names_a_wait else {}
        return {name.removeprefix("lost_"): value for name, value in keys.items()}

    def fires_on(self, call: int) -> bool:
        first = max(self.call, 2) if self.kind == "stale_read" else self.call  # It repeats one.
        return call >= first and (self.times == "always" or call < first + self.times)


def alternatives(plan: Json) -> list[Fault]:
    """List every fault that one entry of a case's `faults` allows.

    A list in place of a value offers each item, and `one_of` offers whole sets of values.
    """
    sets = plan.get("one_of", [{}])
    if not (isinstance(sets, list) and all(isinstance(each, dict) for each in sets)):
        raise ValueError("`one_of` must be a list of tables")
    found: list[Fault] = []
    for values in sets:
        given = {key: value for key, value in plan.items() if key != "one_of"} | values
        # Sorted, because a stored case has lost its file's order and must draw the same faults.
        merged = dict(sorted(given.items()))
        choices = [value if isinstance(value, list) else [value] for value in merged.values()]
        for chosen in itertools.product(*choices):
            found.append(_as_written(dict(zip(merged, chosen, strict=True))))
            if len(found) > _MOST_ALTERNATIVES:
                raise ValueError(f"a fault may have at most {_MOST_ALTERNATIVES:,} alternatives")
    if not found:
        raise ValueError("an empty list leaves nothing to choose")
    return found


def _as_written(keys: Json) -> Fault:
    if unknown := keys.keys() & {"lost_status", "names_a_wait"}:
        raise ValueError(f"`{min(unknown)}` is not a known key")
    if keys.get("kind") == "lost_response" and "status" in keys:
        keys["lost_status"] = keys.pop("status")
    names_a_wait = "retry_after" in keys and keys.get("status") != 429
    return Fault.model_validate({**keys, "names_a_wait": names_a_wait})


def draw_faults(plans: Sequence[Json], case_id: str, seed: int) -> list[Fault]:
    chance = random.Random(f"faults {case_id} {seed}")
    return [chance.choice(alternatives(plan)) for plan in plans]
