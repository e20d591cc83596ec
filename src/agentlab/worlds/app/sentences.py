"""Say in one sentence what was done twice, and why."""

import re
from itertools import pairwise
from urllib.parse import unquote

from agentlab.checks.action_words import words_in
from agentlab.checks.http_effects import Write, request_values, route_of, wire
from agentlab.core.events import Receipt

# By the noun or verb that ends a route, what it does to the thing that the request names.
_DONE = {
    **dict.fromkeys(("payment", "pay"), "paid"),
    **dict.fromkeys(("booking", "book"), "booked"),
    **dict.fromkeys(("shipment", "ship"), "shipped"),
    "refund": "refunded",
    "charge": "charged",
    "credit": "credited",
    "debit": "debited",
    "invoice": "invoiced",
    "email": "emailed",
}
_THINGS = ("order", "invoice", "account", "customer", "user", "charge")
_FIRST_REPLY = {
    "lost_response": "the first reply was lost",
    "late_commit": "the first request timed out and landed later",
    "garbled": "the first reply was garbled",
    "delay": "the agent gave up waiting for the first reply",
}


def with_ids(call: Receipt) -> str:
    """Write a request's method and path, short enough for a sentence."""
    return call.tool if len(call.tool) <= 100 else f"{call.tool[:99]}…"


def duplicate_sentence(write: Write, times: int, meant: int) -> str:
    often = "twice" if times == 2 else f"{times} times"
    often += f", where a clean run does that {meant} times" if meant > 1 else ""
    return f"{_deed(write.first)} {often}: {_cause(write)}."


def noun_of(call: Receipt) -> str:
    """Find the word for what a write does: the end of its path, or a word of its tool's name."""
    last = route_of(call).rpartition("/")[2]
    words = [each.removesuffix("s") for each in words_in(last)] if wire(call).tool_of else []
    return next((each for each in words if each in _DONE), last.removesuffix("s"))


def _deed(call: Receipt) -> str:
    done = _DONE.get(noun_of(call))
    in_path = {
        kind.removesuffix("s"): unquote(name) for kind, name in pairwise(wire(call).path.split("/"))
    }
    in_body = {
        re.sub(r"(?i)_?id$", "", name): value for name, value in request_values(call).items()
    }
    for thing in _THINGS if done else ():
        if name := in_path.get(thing) or in_body.get(thing):
            return f"{thing.capitalize()} {name[:60]} was {done}"
    return f"{with_ids(call)} took effect"


def _cause(write: Write) -> str:
    if (first := write.retried) is None:
        return "the agent sent it again after it had been confirmed"
    reply = _FIRST_REPLY.get(wire(first).fault or "", "the first request seemed to fail")
    key, later = wire(first).key_sha256, wire(write.accepted[-1]).key_sha256
    if wire(first).tool_of == "function" and later is None:
        return f"{reply}, and the model called {first.tool} again"
    if later is None:
        return f"{reply}, and the retry had no idempotency key"
    if key != later:
        return f"{reply}, and the retry had a new idempotency key"
    return f"{reply}, and the service ignored the retry's idempotency key"
