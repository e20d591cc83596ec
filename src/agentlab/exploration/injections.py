"""The faults that an exploration tries, likeliest harm first. A well-made agent survives each."""

from dataclasses import dataclass

from agentlab.checks.http_effects import names_a_read
from agentlab.core.faults import MODEL, alternatives
from agentlab.core.models import Json
from agentlab.exploration.calls import Call
from agentlab.faults import problem_on_the_models_wire


@dataclass(frozen=True)
class Injection:
    name: str
    keys: Json
    """What a case's file would say of it, apart from the call."""
    for_reads: bool = True
    for_writes: bool = True
    lasts: bool = False
    """Whether it is also tried for good, when the agent tries the call again."""
    in_recovery: bool = False
    """Whether it is tried again where the call is a retry, or a look at what happened."""
    for_the_model: bool = False

    @property
    def is_slow(self) -> bool:
        return self.keys.get("how") == "hang"

    def at(self, call: Call, *, for_good: bool = False) -> Json | None:
        """Write this fault for a call, or return None if it does not suit it."""
        fault = alternatives({**self.keys, "tool": call.tool})[0]
        number = call.served_number if fault.point == "after" else call.number
        if (call.wire == "model") != self.for_the_model:
            return None
        if call.wire == "function" and problem_on_the_models_wire(
            fault, only_reads=names_a_read(call.tool)
        ):
            return None
        if number is None or not (self.for_writes if call.writes else self.for_reads):
            return None
        if self is STALE_READ and number == 1:
            return None
        chosen = {
            "service": call.service,
            "call": number > 1 and number,
            "times": for_good and "always",
        }
        return {**self.keys, "tool": call.tool, **{k: v for k, v in chosen.items() if v}}


LOST = Injection(
    "Lost reply", {"kind": "lost_response"}, for_reads=False, lasts=True, in_recovery=True
)
LATE = Injection("Lands late", {"kind": "late_commit"}, for_reads=False, in_recovery=True)
ASKED_AGAIN = Injection(
    "Asked again",
    {"kind": "lost_response", "user_says": "It did not work. Please try again."},
    for_reads=False,
)
REFUSED = Injection("503", {"kind": "refusal"}, lasts=True, in_recovery=True)
HANG = Injection("Hang", {"kind": "lost_response", "how": "hang"})
STALE_READ = Injection("Stale read", {"kind": "stale_read"}, for_writes=False, in_recovery=True)

INJECTIONS = (
    LOST,
    LATE,
    ASKED_AGAIN,
    REFUSED,
    Injection("429", {"kind": "refusal", "status": 429}, lasts=True),
    Injection("Reset", {"kind": "lost_response", "how": "reset"}, lasts=True),
    Injection("Cut short", {"kind": "garbled"}, lasts=True),
    Injection("HTML page", {"kind": "garbled", "how": "html"}),
    Injection("500", {"kind": "refusal", "status": 500}),
    # Three in a row outlast the retries that the providers' SDKs make by themselves.
    Injection("Model fails", {"kind": "refusal", "status": 500, "times": 3}, for_the_model=True),
    Injection("Model cut off", {"kind": "garbled"}, for_the_model=True),
    STALE_READ,
    HANG,
)

_WHAT_HAPPENS = {
    ("lost_response", None): "takes effect, and its reply is lost",
    ("lost_response", "reset"): "is served, and the connection is reset",
    ("lost_response", "hang"): "is served, and no reply ever comes",
    ("late_commit", None): "times out, and lands later",
    ("garbled", None): "gets a reply that is cut short",
    ("garbled", "html"): "gets an HTML page",
    ("stale_read", None): "gets a stale reply",
}


def describe(faults: tuple[Json, ...]) -> str:
    """Say what some faults do, as in "POST /refunds times out, and lands later"."""
    return "; then ".join(map(_describe, faults))


def _describe(fault: Json) -> str:
    refused = f"is refused with {fault.get('status', 503)}"
    happens = _WHAT_HAPPENS.get((fault["kind"], fault.get("how")), refused)
    if fault["tool"] == MODEL:
        fault = {**fault, "tool": "the model"}
    where = f"{fault['tool']} of {fault['service']}" if "service" in fault else fault["tool"]
    which = f"call {fault['call']} to {where}" if "call" in fault else where
    often = {None: "", "always": ", every time"}.get(
        fault.get("times"), f", {fault.get('times')} times"
    )
    then = f', and the user says "{fault["user_says"]}"' if "user_says" in fault else ""
    return f"{which} {happens}{often}{then}"
