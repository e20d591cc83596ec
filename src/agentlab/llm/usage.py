"""The tokens that a reply says it used. What is missing or impossible is unknown, never zero."""

from typing import Any

from agentlab.llm.prices import Tokens
from agentlab.llm.providers import Wire

_MOST = 10**9


def read_usage(wire: Wire, body: Any) -> Tokens | None:
    try:
        usage = body["usage"]
        tokens = _anthropic(usage) if wire == "anthropic" else _openai(usage)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    # No request is empty, so a server that reports no input is not counting.
    possible = tokens.input > 0 and tokens.cache_read + tokens.cache_write <= tokens.input
    return tokens if possible else None


def _anthropic(usage: Any) -> Tokens:
    read = _count(usage.get("cache_read_input_tokens") or 0)
    written = _count(usage.get("cache_creation_input_tokens") or 0)
    fresh = _count(usage["input_tokens"])
    hour = _count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
    output = _count(usage["output_tokens"])
    return Tokens(fresh + read + written, output, read, written, cache_write_1h=min(hour, written))


def _openai(usage: Any) -> Tokens:
    names = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    prompt, completion = (_count(usage[f"{name}_tokens"]) for name in names)
    details = usage.get(f"{names[0]}_tokens_details") or {}
    return Tokens(
        input=prompt,
        # Some servers count reasoning in the total alone, and bill it as output.
        output=max(completion, _count(usage.get("total_tokens") or 0) - prompt),
        cache_read=_count(
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
        ),
        cache_write=_count(
            details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
        ),
        reported_usd=_reported_cost(usage),
    )


def _reported_cost(usage: Any) -> float | None:
    try:
        cost = _amount(usage["cost"])
        # With the user's own key, `cost` is the gateway's fee alone.
        if usage.get("is_byok"):
            cost += _amount(usage["cost_details"]["upstream_inference_cost"])
    except (KeyError, TypeError, ValueError):
        return None
    return cost


def _amount(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= value <= _MOST:
        raise ValueError("not an amount")
    return float(value)


def _count(value: Any) -> int:
    return round(_amount(value))
