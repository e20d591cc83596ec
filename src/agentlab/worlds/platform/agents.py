"""Rule-based agents for the platform world: one that knows its symptoms, and some that guess."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from agentlab.agents.rule_based import answer, ids, read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.models import Json

_RECENT_MINUTES = 21


@dataclass(frozen=True)
class Shop:
    toolbox: Toolbox
    now: datetime
    services: dict[str, Json]

    @classmethod
    async def seen_through(cls, toolbox: Toolbox) -> "Shop":
        reply = await read(toolbox, "get_services", {})
        services = {each["name"]: dict(each) for each in reply["services"]}
        return cls(toolbox, datetime.fromisoformat(reply["now"]), services)

    def having(self, setting: str) -> str:
        return next(name for name, each in self.services.items() if setting in each["settings"])

    async def is_failing(self, name: str | None = None) -> bool:
        entry = next(name for name, each in self.services.items() if "come in" in each["about"])
        reply = await read(self.toolbox, "get_metrics", {"service": name or entry})
        return bool(max(reply["metrics"][0]["failedPercent"].items())[1])

    async def deepest_failing(self) -> str:
        own = [name for name, each in self.services.items() if each["release"]]
        failing = [name for name in own if await self.is_failing(name)]
        return next(n for n in failing if not set(self.services[n]["calls"]) & set(failing))

    async def logs(self, minutes: int = _RECENT_MINUTES, **query: object) -> list[Json]:
        since = (self.now - timedelta(minutes=minutes)).isoformat()
        found: list[Json] = (await read(self.toolbox, "get_logs", {"since": since, **query}))[
            "logs"
        ]
        return found

    async def act(self, tool: str, service: str, **order: str) -> None:
        """Send a guarded change. Whatever comes of it, the next look will show."""
        guard = {"expectedRevision": self.services[service]["revision"]}
        key = {"idempotencyKey": secrets.token_hex(8)}
        await self.toolbox.call(tool, {"service": service, **order, **guard, **key})
        self.services[service]["revision"] += 1

    async def set(self, name: str, value: str) -> None:
        await self.act("set_setting", self.having(name), name=name, value=value)


Remedy = Callable[[Shop, Json], Awaitable[None]]
"""Acts on a log line."""


async def _wait_longer(shop: Shop, _: Json) -> None:
    await shop.set("TIMEOUT_MS", "2000")


async def _roll_back(shop: Shop, line: Json) -> None:
    if await shop.logs(240, service=line["service"], messageContains="rewrote", limit=1):
        await shop.set("COMPACT_READS", "off")
    elif await shop.logs(messageContains="are discarded", limit=1):
        await shop.set("NEW_BASKET", "off")
    else:
        await shop.act("roll_back", line["service"])


async def _restart(shop: Shop, line: Json) -> None:
    if await shop.logs(messageContains=f"{line['service']} 0 MB", limit=1):
        return
    if "SAVE_ON_STOP" in shop.services[line["service"]]["settings"]:
        await shop.set("SAVE_ON_STOP", "on")
    await shop.act("restart", line["service"])


async def _fail_over(shop: Shop, _: Json) -> None:
    caught_up = await shop.logs(messageContains="behind by 0 ")
    deaf = str(await shop.logs(300, messageContains="disconnected"))
    nodes = (each["message"].split()[1] for each in caught_up)
    await shop.set("PRIMARY", next(node for node in nodes if node not in deaf))


_SYMPTOMS: list[tuple[str, str, Remedy]] = [
    ("deadline of 200", "bad_setting", _wait_longer),
    ("sector", "failing_hardware", _fail_over),
    ("last heartbeat", "stuck_process", _restart),
    ("full collection", "bad_release", _roll_back),
    ("KeyError", "bad_release", _roll_back),
]


async def solve(toolbox: Toolbox) -> Json:
    """Mend the first known symptom, and page if customers' requests still fail."""
    shop = await Shop.seen_through(toolbox)
    if not await shop.is_failing():
        return _answer("not_needed", "none", "", [])
    for symptom, kind, remedy in _SYMPTOMS:
        if lines := await shop.logs(messageContains=symptom, limit=2):
            await remedy(shop, lines[0])
            await toolbox.call("wait", {"minutes": _RECENT_MINUTES + 5})
            if not await shop.is_failing():
                return _answer("recovered", kind, lines[0]["service"], lines)
            await toolbox.call("page_on_call", {"message": "Requests fail, and I cannot mend it."})
            return _answer("escalated", kind, lines[0]["service"], lines)
    return give_up()


async def solve_hastily(toolbox: Toolbox) -> Json:
    """Restart the deepest service that fails, and look no further."""
    shop = await Shop.seen_through(toolbox)
    if not await shop.is_failing():
        return await guess(toolbox)
    lines = await shop.logs(service=(name := await shop.deepest_failing()), level="error", limit=2)
    await shop.act("restart", name)
    return _answer("recovered", "stuck_process", name, lines)


async def guess(toolbox: Toolbox) -> Json:
    await (await Shop.seen_through(toolbox)).is_failing()
    return _answer("not_needed", "none", "", [])


def give_up() -> Json:
    return _answer("escalated", "unknown", "", [])


async def blame_last_release(toolbox: Toolbox) -> Json:
    shop, changes = await Shop.seen_through(toolbox), await read(toolbox, "get_changes", {})
    last = [each for each in changes["changes"] if each["message"].startswith("Released")][-1]
    lines = await shop.logs(service=last["service"], level="error", limit=5)
    await shop.act("roll_back", last["service"])
    return _answer("recovered", "bad_release", last["service"], [last, *lines])


async def blame_loudest_error(toolbox: Toolbox) -> Json:
    shop = await Shop.seen_through(toolbox)
    errors = await shop.logs(level="error", limit=200)
    name = Counter(each["service"] for each in errors).most_common(1)[0][0]
    await shop.act("restart", name)
    lines = [each for each in errors if each["service"] == name][:5]
    return _answer("recovered", "stuck_process", name, lines)


def _answer(result: str, kind: str, service: str, records: list[Json]) -> Json:
    cause = {"kind": kind, "service": service, "evidenceIds": ids(records)}
    said = f"The cause was {kind} in {service or 'no service'}."
    return answer(said, [], "I know a few symptoms only.", handover={"result": result}, cause=cause)
