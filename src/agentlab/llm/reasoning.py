"""Support for reasoning models: a thinking budget that fits the cap, and reasoning sent back."""

from collections import defaultdict
from typing import Any

from agentlab.core.models import Json

_SMALLEST_BUDGET = 1_024
# For each `thinking` setting: Claude's budget, and the most that it takes of a smaller cap.
_BUDGETS: dict[bool | str | None, tuple[int, float]] = {
    "minimal": (1_024, 0.1),
    "low": (2_048, 0.3),
    "medium": (10_000, 0.5),
    True: (10_000, 0.5),
    "high": (16_384, 0.65),
    "xhigh": (24_576, 0.75),
    "max": (32_768, 0.85),
}
_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


def thinking_budget(setting: bool | str | None) -> int:
    """The tokens that Claude may think for when the cap leaves room. Zero without thinking."""
    return _BUDGETS.get(setting, (0, 0))[0]


def with_thinking_budget(body: Json, setting: bool | str | None) -> Json:
    """An Anthropic request whose budget is under its cap, and never falls as the setting rises."""
    thinking = body.get("thinking")
    if setting not in _BUDGETS or not (isinstance(thinking, dict) and "budget_tokens" in thinking):
        return body
    most, share = _BUDGETS[setting]
    budget = max(_SMALLEST_BUDGET, min(most, int(body["max_tokens"] * share)))
    return {**body, "thinking": {**thinking, "budget_tokens": budget}}


class ChatReasoning:
    """The reasoning in a chat's replies. Servers refuse a history that comes back without it."""

    def __init__(self) -> None:
        self._of_messages: defaultdict[str, list[Json]] = defaultdict(list)

    def keep(self, message: Json) -> None:
        self._of_messages[_identity(message)].append(_reasoning_in(message))

    def restore(self, body: Json) -> Json:
        waiting = {identity: iter(kept) for identity, kept in self._of_messages.items()}

        def restored(message: Json) -> Json:
            if message["role"] != "assistant":
                return message
            return {**next(waiting.get(_identity(message), iter(())), {}), **message}

        return {**body, "messages": [restored(message) for message in body["messages"]]}


def _identity(message: Json) -> str:
    calls: Any = message.get("tool_calls")
    return str(calls[0]["id"] if calls else message.get("content") or "")


def _reasoning_in(part: Json) -> Json:
    return {name: part[name] for name in _FIELDS if part.get(name) is not None}
