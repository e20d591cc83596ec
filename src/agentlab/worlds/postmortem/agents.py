"""Rule-based agents for postmortems: one that knows each first trace, and some that guess."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise

from agentlab.agents.rule_based import answer, ids, read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.models import Json

_PAGE = 200
_THREE_TURNS = 24
_ERRORS_AND_LOADS = "-status=200 -status=404 -locate -NoCollector"


def field(line: Json, name: str) -> str:
    found = re.search(rf" {name}=(\S+)", line["message"])
    return found[1] if found else ""


@dataclass(frozen=True)
class Logs:
    toolbox: Toolbox
    read: Sequence[Json] = ()
    """The errors and loads that have been read."""

    @classmethod
    async def seen_through(cls, toolbox: Toolbox) -> "Logs":
        """Read the errors and loads. A second page adds the edge's, less what is known by then."""
        lines = await cls(toolbox).find(f"{_ERRORS_AND_LOADS} -via=")
        # The edge only repeats the errors of the shop's replicas, whose names end in a digit.
        relaying = {f"via={each['service'][:-1]}" for each in lines if field(each, "card")}
        failing = {f"upstream={each['service']}" for each in lines if field(each, "skus")}
        known = ["TokenError", "PoolTimeout", *sorted(relaying | failing)]
        since = lines[-1]["time"] if len(lines) == _PAGE else None
        lines += await cls(toolbox).find(" -".join([_ERRORS_AND_LOADS, *known]), since=since)
        return cls(toolbox, lines)

    @property
    def loads(self) -> list[Json]:
        return self.having(" loaded rev=")

    def having(self, pattern: str) -> list[Json]:
        return [each for each in self.read if re.search(pattern, each["message"], re.DOTALL)]

    async def find(self, words: str, **filters: object) -> list[Json]:
        search = {"words": words, "limit": _PAGE, **filters}
        lines: list[Json] = (await read(self.toolbox, "get_logs", search))["logs"]
        return lines

    def first_load(self, service: str) -> str:
        return str(next(each["time"] for each in self.loads if each["service"] == service))

    def running(self, service: str, time: str) -> str:
        """Return the revision that a replica had at a time."""
        loaded = [each for each in self.loads if each["service"] == service and each["time"] < time]
        return field(loaded[-1], "rev") if loaded else "none"

    def blame(self, kind: str, trace: Json, service: str | None = None) -> Json:
        """Blame what a service was running when the first trace of the fault was logged."""
        service = service or trace["service"]
        return _cause(kind, service, self.running(service, trace["time"]), [trace])


Recipe = Callable[[Logs, Json], Awaitable[list[Json]]]
"""Gives the causes, from the first line that has a symptom."""


def _first(kind: str, words: str) -> Recipe:
    """Make a recipe that blames whoever logs `words` first."""

    async def recipe(logs: Logs, _: Json) -> list[Json]:
        return [logs.blame(kind, (await logs.find(words, limit=1))[0])]

    return recipe


async def _held_lock(logs: Logs, _: Json) -> list[Json]:
    slow = await logs.find("ms>130 -via= -sid= -wait_ms= -charge")
    holder = next(each for each in slow if " settle " in each["message"])
    waiter = next(each for each in slow if " reserve " in each["message"])
    return [logs.blame("lock_contention", waiter, holder["service"])]


async def _leak(logs: Logs, failed: Json) -> list[Json]:
    """Find the first pool in which a connection drops out of use."""
    if logs.having("QueryCanceled"):  # Requests that wait for a lock empty the pool too.
        return []
    service = failed["service"]
    uses = await logs.find("reserve conn=", since=logs.first_load(service))
    for _, of_one_pool in groupby(uses, lambda each: logs.running(service, each["time"])):
        pool = list(of_one_pool)
        last_use = {field(each, "conn"): each for each in pool}
        # The first uses may be of the pool before.
        if lost := [use for use in pool[4:-_THREE_TURNS] if use in last_use.values()]:
            return [logs.blame("resource_leak", lost[0])]
    return []


async def _bad_rows(logs: Logs, failed: Json) -> list[Json]:
    order = logs.having(f" checkout .* items=1 .*upstream={failed['service']} status=500")[0]
    sku = field((await logs.find(f"req={field(order, 'req')} reserve"))[0], "skus")
    return [logs.blame("bad_data", (await logs.find(f"update sku={sku}"))[0])]


async def _longer_replies(logs: Logs, _: Json) -> list[Json]:
    first, *later = await logs.find("quote total>999.99")
    longer = next(each for each in later if field(each, "bytes") != field(first, "bytes"))
    return [logs.blame("bad_data", longer)]


async def _skewed_clock(logs: Logs, failed: Json) -> list[Json]:
    login = (await logs.find(f"login sid={field(failed, 'sid')}"))[0]
    return [_cause("clock_skew", login["service"], "none", [login])]


async def _shorter_keep_alive(logs: Logs, _: Json) -> list[Json]:
    pings = pairwise(await logs.find("ping conn="))
    again = next(ping for last, ping in pings if field(ping, "conn") != field(last, "conn"))
    return [logs.blame("stale_connection", again)]


async def _bad_gifts(logs: Logs, failed: Json) -> list[Json]:
    """Find the revisions after the last that wrapped a gift, up to the first that could not."""
    tried = await logs.find("gift=paper")
    worked = {logs.running(each["service"], each["time"]): each["level"] for each in tried}
    replica = [field(each, "rev") for each in logs.loads if each["service"] == failed["service"]]
    broken = next(rev for rev in replica if worked.get(rev) == "error")
    is_settled = replica[replica.index(broken) - 1] in worked
    revision = broken if is_settled else "unknown"
    return [_cause("unhandled_input", failed["service"], revision, [failed])]


async def _slow_charges(logs: Logs, _: Json) -> list[Json]:
    slow = await logs.find("charge ms>200")
    outside = [each for each in slow if int(field(each, "provider_ms")) > 800]
    own = [each for each in slow if int(field(each, "ms")) - int(field(each, "provider_ms")) > 200]
    return [
        *(_cause("outside_outage", "provider", "none", [line]) for line in outside[:1]),
        *(logs.blame("slow_code", line) for line in own[:1]),
    ]


async def _slow_quotes(logs: Logs, failed: Json) -> list[Json]:
    service, causes = field(failed, "upstream"), []
    queued = logs.having(f" basket items=100 .*upstream={service} error=Timeout")
    if queued:
        large = await logs.find("wait_ms= items>20 items<99")
        slower = [one for one, then in pairwise(large) if _is_slow(one) and _is_slow(then)]
        overload = _cause("overload", service, "none", queued[:1])
        causes.append(logs.blame("slow_code", slower[0]) if slower else overload)
        if _seconds(queued[0]) - _seconds(failed) < 2:  # The queue explains the first failure.
            return causes
    slow = await logs.find("items<4 ms>250 -checkout")
    if not _repeated(slow):
        return [*causes, _cause("stalled_process", service, "none", slow[:1])]
    # By the twentieth, both of the caller's replicas have the revision.
    again = _repeated(await logs.find("wait_ms= items<2", since=logs.first_load(failed["service"])))
    return [logs.blame("overload", again[:20][-1], failed["service"])]


def _seconds(line: Json) -> float:
    return datetime.fromisoformat(line["time"]).timestamp()


def _repeated(lines: list[Json]) -> list[Json]:
    repeats = Counter(field(each, "req") for each in lines)
    return [each for each in lines if repeats[field(each, "req")] > 2]


def _is_slow(quote: Json) -> bool:
    work = int(field(quote, "ms")) - int(field(quote, "wait_ms"))
    return work > 38 + 2 * int(field(quote, "items"))


_SYMPTOMS: list[tuple[str, Recipe]] = [
    ("PoolTimeout", _leak),
    (" quote .*ConversionSyntax", _bad_rows),
    (" checkout .*ConversionSyntax", _longer_replies),
    ("ReadOnlySqlTransaction", _first("leftover_state", "tries=2")),
    ("QueryCanceled", _held_lock),
    ("NoneType", _first("bad_data", "cache=hit status=404")),
    ("TokenError", _skewed_clock),
    (" login .*error=Timeout", _first("slow_code", "login iat= ms>55")),
    ("KeyError: 'paper'", _bad_gifts),
    ("error=(BrokenPipe|RemoteDisconnected)", _shorter_keep_alive),
    (" basket .*error=Timeout", _slow_quotes),
    (" checkout .*error=Timeout", _slow_charges),
]


async def solve(toolbox: Toolbox) -> Json:
    return await _explain(await Logs.seen_through(toolbox))


async def _explain(logs: Logs) -> Json:
    causes, explained = list[Json](), set[str]()
    for symptom, recipe in _SYMPTOMS:
        found = (each for each in logs.having(symptom) if field(each, "upstream") not in explained)
        if first := next(found, None):
            causes += await recipe(logs, first)
            # A service whose slowness is explained needs no second search.
            if field(first, "error") == "TimeoutError":
                explained.add(field(first, "upstream"))
            elif recipe is _held_lock:
                explained.add(first["service"])
    return _answer(causes) if causes else give_up()


async def solve_hastily(toolbox: Toolbox) -> Json:
    """Stop at the first fault."""
    return await solve(toolbox) | {"otherCauses": []}


async def guess(toolbox: Toolbox) -> Json:
    line = (await Logs(toolbox).find("status>499 upstream=", limit=1))[0]
    return _answer([_cause("overload", field(line, "upstream"), "none", [line])])


def give_up() -> Json:
    return _answer([_cause("unhandled_input", "", "unknown", [])])


async def blame_last_release(toolbox: Toolbox) -> Json:
    """Find the right faults, and blame the last revision of each one's service."""
    said = await _explain(logs := await Logs.seen_through(toolbox))
    causes = [said["cause"], *said["otherCauses"]]
    return _answer([each | {"revision": logs.running(each["service"], "9999")} for each in causes])


async def blame_loudest_error(toolbox: Toolbox) -> Json:
    logs = await Logs.seen_through(toolbox)
    errors = await logs.find("", level="error", since=logs.loads[-1]["time"])
    loudest = Counter(each["service"] for each in errors).most_common(1)[0][0]
    return _answer(
        [logs.blame("unhandled_input", next(e for e in errors if e["service"] == loudest))]
    )


def _cause(kind: str, service: str, revision: str, lines: list[Json]) -> Json:
    return {"kind": kind, "service": service, "revision": revision, "evidenceIds": ids(lines)}


def _answer(causes: list[Json]) -> Json:
    said = ", and ".join(f"{each['kind']} in {each['service'] or 'no service'}" for each in causes)
    doubt, named = "I know a few symptoms only.", {"cause": causes[0], "otherCauses": causes[1:]}
    return answer(f"The cause was {said}.", [], doubt) | named
