"""Price a call by the gateway's own report, the agent's `[price]` or the bundled price list."""

import contextlib
from dataclasses import dataclass

from agentlab.core.agents import Price
from agentlab.core.events import CallUsage

# What Anthropic charges to cache input for five minutes and for an hour, against plain input.
_WRITE_FACTOR, _HOUR_WRITE_FACTOR = 1.25, 2


@dataclass(frozen=True)
class Tokens:
    """The tokens of one call. Those read from the cache or written to it are part of `input`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    reported_usd: float | None = None
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour."""
    other_charges: bool = False
    """Whether the provider also ran a tool that it bills apart, such as a web search."""


@dataclass(frozen=True)
class Tariff:
    """The prices of one model at one server."""

    vendor: str
    model: str
    url: str
    price: Price | None
    is_gateway: bool

    @property
    def known(self) -> bool:
        return self._cost(Tokens(input=1, output=1)) is not None

    @property
    def free(self) -> bool:
        return self.price is not None and self.price.free

    def usage(self, tokens: Tokens) -> CallUsage:
        return CallUsage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cached_input_tokens=tokens.cache_read,
            cost_usd=self._cost(tokens),
        )

    def _cost(self, tokens: Tokens) -> float | None:
        # Other servers send a `cost` in other units, or zero for a model that they cannot price.
        if self.is_gateway and tokens.reported_usd is not None:
            return tokens.reported_usd
        if tokens.other_charges and not self.free:
            return None
        if (price := self.price) is None:
            return self._listed_cost(tokens)
        cached = price.input if price.cached_input is None else price.cached_input
        write = _WRITE_FACTOR * price.input if price.cache_write is None else price.cache_write
        return (
            (tokens.input - tokens.cache_read - tokens.cache_write) * price.input
            + tokens.cache_read * cached
            + (tokens.cache_write - tokens.cache_write_1h) * write
            + tokens.cache_write_1h * write * _HOUR_WRITE_FACTOR / _WRITE_FACTOR
            + tokens.output * price.output
        ) / 1e6

    def _listed_cost(self, tokens: Tokens) -> float | None:
        from genai_prices import Usage, calc_price
        from genai_prices.data_snapshot import get_snapshot

        seller, model = self.vendor, self.model
        if seller == "vercel":  # It is not listed itself, and charges each maker's list price.
            seller, _, model = model.partition("/")
        with contextlib.suppress(LookupError):
            seller = get_snapshot().find_provider(None, None, self.url).id
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
        )
        try:
            listed = calc_price(usage, model, provider_id=seller)
        except (LookupError, ValueError):
            return None
        # The list also names models for which it has no price, and those add up to zero.
        return float(listed.total_price) if listed.total_price or model.endswith(":free") else None
