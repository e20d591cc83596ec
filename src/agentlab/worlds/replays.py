"""Idempotency keys, for any world whose state has a `replays` field."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.tools import Changed

IdempotencyKey = Annotated[
    str | None,
    Field(max_length=200, description="A repeat with this key replays the first result."),
]

_MOST_KEPT_BYTES = 2_000


class Replay(Model):
    """The write that first used an idempotency key, and its reply."""

    input: Json
    """Or its digest if it is long, since every call loads the state that holds it."""
    reply: Json


def once_for_each_key(
    state: Any, output: type[Model], write: Callable[[Any], tuple[Model, Model]]
) -> Callable[[Any], Model | Changed]:
    """Each tool has keys of its own, and a write that was refused does not use its key up."""

    def handler(order: Any) -> Model | Changed:
        # Models fill an option that they do not mean with an empty string.
        if not order.idempotency_key:
            return Changed(*write(order))
        key, given = f"{output.__name__} {order.idempotency_key}", order.model_dump()
        spelt = canonical(given)
        kept = given if len(spelt) <= _MOST_KEPT_BYTES else {"sha256": sha256(spelt)}
        if first := state.replays.get(key):
            if first.input not in (given, kept):
                raise BadInput(
                    "invalid_input",
                    "A request with that idempotencyKey and other input has already taken effect.",
                )
            return output.model_validate(first.reply)
        reply, after = write(order)
        replays = {**state.replays, key: Replay(input=kept, reply=reply.model_dump())}
        return Changed(reply, after.model_copy(update={"replays": replays}))

    return handler
