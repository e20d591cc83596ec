"""Faults that a case plans for its tools, and how a seed settles the choices left open."""

import itertools
import random
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.models import Json, Table

FaultKind = Literal[
    "refusal", "lost_response", "stale_observation", "duplicate_event", "evidence_unavailable"
]

_MOST_ALTERNATIVES = 1_000
_OWN_KEYS: dict[FaultKind, set[str]] = {
    "refusal": {"status", "retry_after"},
    "stale_observation": {"when", "move"},
}

Count = Annotated[int, Field(ge=1, strict=True)]


class Fault(Table):
    """A planned fault, which fires on a tool's `call`th call and lasts for `times` calls.

    Before the commit every well-formed call counts. After it, only those that succeeded.
    """

    kind: FaultKind
    tool: str
    call: Count = 1
    times: Count | Literal["always"] = 1
    status: Literal[429, 503] = 503
    retry_after: int = Field(default=1, ge=0, le=60, strict=True)
    when: Literal["before", "after"] = "after"
    move: str | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, keys in _OWN_KEYS.items():
            for key in keys if kind != self.kind else ():
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"`{key}` belongs to a fault of kind {kind}")
        if self.kind == "stale_observation" and self.move is None:
            raise ValueError("a stale_observation needs the `move` that another actor makes")
        return self

    @property
    def point(self) -> Literal["before", "after"]:
        return "before" if self.kind in ("refusal", "evidence_unavailable") else self.when

    def fires_on(self, call: int) -> bool:
        return call >= self.call and (self.times == "always" or call < self.call + self.times)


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
            found.append(Fault.model_validate(dict(zip(merged, chosen, strict=True))))
            if len(found) > _MOST_ALTERNATIVES:
                raise ValueError(f"a fault may have at most {_MOST_ALTERNATIVES:,} alternatives")
    if not found:
        raise ValueError("an empty list leaves nothing to choose")
    return found


def draw_faults(plans: Sequence[Json], case_id: str, seed: int) -> list[Fault]:
    chance = random.Random(f"faults {case_id} {seed}")
    return [chance.choice(alternatives(plan)) for plan in plans]
