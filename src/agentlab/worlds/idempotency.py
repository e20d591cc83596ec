"""Idempotency keys, for any world whose state has a `replays` field."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import Field

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.tools import Changed

M = TypeVar("M", bound=Model)

IdempotencyKey = Annotated[
    str | None,
    Field(max_length=200, description="A repeat with this key replays the first result."),
]

_MOST_KEPT_BYTES = 2_000


class Replay(Model):
    """The write that first used an idempotency key, and its reply."""

    input: Json
    """The write's input, or its hash if it is long, since every call loads this state."""
    reply: Json


def once_per_key(
    state: Any, order: Any, output: type[M], write: Callable[[], tuple[M, Model]]
) -> M | Changed:
    """Run `write`, which returns a reply and a new state, unless the order's key was used before.

    Each type of reply has keys of its own, and a write that is refused does not use up its key.
    """
    # Models send an empty string for an option that they mean to leave out.
    if not order.idempotency_key:
        return Changed(*write())
    key, given = f"{output.__name__} {order.idempotency_key}", order.model_dump()
    encoded = canonical(given)
    kept = given if len(encoded) <= _MOST_KEPT_BYTES else {"sha256": sha256(encoded)}
    if first := state.replays.get(key):
        if first.input not in (given, kept):
            raise BadInput(
                "invalid_input",
                "A request with that idempotencyKey and other input has already taken effect.",
            )
        return output.model_validate(first.reply)
    reply, after = write()
    replays = {**state.replays, key: Replay(input=kept, reply=reply.model_dump())}
    return Changed(reply, after.model_copy(update={"replays": replays}))
