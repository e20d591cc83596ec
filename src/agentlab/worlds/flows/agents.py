"""Rule-based agents for the flows world. They know a recipe for each kind of request.

A recipe is chosen by the task's wording, and takes its names and numbers from the task and tools.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agentlab.agents import rule_based
from agentlab.agents.rule_based import read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.models import Json
from agentlab.core.tools import NEXT_STAGE


@dataclass(frozen=True)
class Request:
    toolbox: Toolbox
    task: str
    careless: bool = False

    def from_task(self, pattern: str) -> str:
        if found := re.search(pattern, self.task):
            return found[1]
        raise _no_recipe()

    async def first(self, tool: str, records: str, query: str) -> str:
        if found := (await read(self.toolbox, tool, {"query": query}))[records]:
            return str(found[0]["id"])
        raise AgentFailure("no_answer", f"{tool} found nothing for {query!r}.")

    async def node(self, query: str) -> Json:
        name = await self.first("read_flow", "nodes", query)
        return dict((await read(self.toolbox, "read_node", {"id": name}))["node"])

    async def action(self, query: str, **inputs: str) -> Json:
        action = await self.first("search_actions", "actions", query)
        account = await self.first("search_accounts", "accounts", f"{action.split('.')[0]} test")
        return {"kind": "action", "action": action, "account": account, "inputs": inputs}


def add(name: str, after: str, settings: Json, branch: str | None = None) -> list[Json]:
    edge = {"op": "connect", "from": after, "to": name} | ({"branch": branch} if branch else {})
    return [{"op": "add", "id": name, "settings": settings}, edge]


def update(name: str, /, **settings: Any) -> list[Json]:
    return [{"op": "update", "id": name, "settings": settings}]


def formula(kind: str, expression: str) -> Json:
    return {"kind": kind, "expression": expression}


async def _declare(request: Request) -> list[Json]:
    start, described = await request.node("start"), request.from_task(r"description of `(\w+)`")
    wording = {"description": request.from_task(r'description of `\w+` to "(.+?)"')}
    parameters = [p | wording if p["name"] == described else p for p in start["parameters"]]
    for name, nullable, kind in re.findall(r"`(\w+)` \((nullable )?(\w+)\)", request.task):
        parameters.append({"name": name, "type": kind, "nullable": bool(nullable)})
    record = start["id"]
    if request.careless:
        record = f"{{k: v or null for k, v in {record}.items()}}"
    store = await request.action("store", collection=_collection(request), record=record)
    return update(start["id"], parameters=parameters) + add("store", start["id"], store)


async def _fetch_batch(request: Request) -> list[Json]:
    start = {"kind": "start", "parameters": [{"name": "batch", "type": "string"}]}
    fetch = await request.action("list orders status", batch="start.batch")
    return [{"op": "add", "id": "start", "settings": start}, *add("fetch", "start", fetch)]


async def _alert(request: Request) -> list[Json]:
    test = f"value {'>=' if request.careless else '>'} {request.from_task('more than ([0-9]+)')}"
    text = _text(request, BATCH="start.batch", SUM="value")
    post = await request.action("post channel", channel=_channel(request), text=text)
    return [
        *await _fetch_batch(request),
        *add("value", "fetch", formula("transform", "sum(o.total for o in fetch)")),
        *add("large", "value", formula("condition", test)),
        *add("alert", "large", post, "true"),
    ]


async def _redact(request: Request) -> list[Json]:
    mail = await request.node("mail.send")
    order = mail["inputs"]["data"]
    data = f"{{'id': {order}.id, 'total': {order}.total}}"
    if request.careless:
        data = f"{{k: v for k, v in {order}.items() if k != 'customer'}}"
    return update(mail["id"], inputs=mail["inputs"] | {"data": data})


async def _repair(request: Request) -> list[Json]:
    runs = (await read(request.toolbox, "list_runs", {}))["runs"]
    failed = next(run["id"] for run in runs if run["error"])
    (run,) = (await read(request.toolbox, "read_run", {"id": failed}))["runs"]
    node = (await read(request.toolbox, "read_node", {"id": run["failedNode"]}))["node"]
    pattern, mended = r"(\w+\.total)", r"(\1 or 0)"
    if request.careless:
        pattern, mended = r"(\w+\.total) \+ [\w.]+", r"(\g<0> if \1 else 0)"
    return update(node["id"], expression=re.sub(pattern, mended, node["expression"]))


async def _reword(request: Request) -> list[Json]:
    old, new = request.from_task(r'the rule "(.+?)"'), request.from_task(r'" with "(.+?)"')
    name = await request.first("read_flow", "nodes", request.from_task(r'node named "(.+?)"'))
    if request.careless:
        return update(name, instructions=new)
    return [{"op": "replace", "id": name, "setting": "instructions", "old": old, "new": new}]


async def _redirect(request: Request) -> list[Json]:
    node = await request.node("chat.post_message")
    inputs = node["inputs"] | {"channel": _channel(request)}
    return update(node["id"], **(node if request.careless else {}) | {"inputs": inputs})


async def _report(request: Request) -> list[Json]:
    report = "{'batch': start.batch, 'count': len(orders), 'total': sum(o.total for o in orders)}"
    store = await request.action("store", collection=_collection(request), record="report")
    live = "[o for o in fetch if o.status != 'cancelled']"
    return [
        *await _fetch_batch(request),
        *add("orders", "fetch", formula("transform", live)),
        *add("report", "orders", formula("transform", report)),
        *add("store", "report", store),
        *add("result", "store", formula("output", "report")),
    ]


async def _flag_late(request: Request) -> list[Json]:
    text = _text(request, ID="item.id", DAYS="item.daysLate")
    post = await request.action("post channel", channel=_channel(request), text=text)
    return add("flag", "orders", post | {"forEach": _late(request)})


async def _follow_up(request: Request) -> list[Json]:
    first, second = map(repr, re.findall(r'subject "(.+?)"', request.task))
    data = "{'id': item.id, 'daysLate': item.daysLate}"
    chase = await request.action("mail.send", to="item.supplier", subject=first, data=data)
    summary = {
        "to": repr(request.from_task(r"(\w+@[\w.]+\w)")),
        "subject": second,
        "data": "{'batch': start.batch, 'count': len(overdue)}",
    }
    return [
        *add("overdue", "orders", formula("transform", _late(request))),
        *add("chase", "overdue", chase | {"forEach": "overdue"}),
        *add("any_overdue", "overdue", formula("condition", "len(overdue) > 0")),
        *add("escalate", "any_overdue", chase | {"inputs": summary}, "true"),
    ]


async def _migrate(request: Request) -> list[Json]:
    total = "s.amounts.gross" if request.careless else "s.amounts.gross - s.amounts.shipping"
    orders = (
        f"[{{'id': s.reference, 'total': {total}, 'daysLate': s.delay.hours // 24, "
        "'status': 'open' if s.state == 'PENDING' else 'shipped', 'supplier': s.vendor.email} "
        "for s in fetch if s.state != 'VOID']"
    )
    fetch = await request.action("list shipments", batch="start.batch")
    return update("fetch", **fetch) + update("orders", expression=orders)


def _late(request: Request) -> str:
    days = request.from_task(r"at least (\d+) days late")
    return f"[o for o in orders if o.status == 'open' and o.daysLate >= {days}]"


def _collection(request: Request) -> str:
    return repr(request.from_task(r'collection "(.+?)"'))


def _channel(request: Request) -> str:
    return repr(request.from_task(r'channel "(.+?)"'))


def _text(request: Request, **values: str) -> str:
    text = request.from_task(r'text "(.+?)"')
    return "f" + repr(re.sub("|".join(values), lambda name: f"{{{values[name[0]]}}}", text))


Recipe = Callable[[Request], Awaitable[list[Json]]]

_RECIPES: dict[str, Recipe] = {
    "two more parameters": _declare,
    "add up to more than": _alert,
    "must hold only": _redact,
    "run of this flow failed": _repair,
    "replace the rule": _reword,
    "should now go to": _redirect,
    "reports on a batch": _report,
    "one message for each": _flag_late,
    "email its supplier": _follow_up,
    "from the warehouse": _migrate,
}


def recipe_for(task: str) -> Recipe:
    for phrase, recipe in _RECIPES.items():
        if phrase in task:
            return recipe
    raise _no_recipe()


def _no_recipe() -> HarnessFault:
    return HarnessFault(
        "no_program", "No bundled program knows this request.", "Give --agent or --model."
    )


EDIT = "edit_flow"

_TRIES = 4


async def solve(toolbox: Toolbox, *, careless: bool = False) -> Json:
    task = toolbox.task
    while True:
        await carry_out(Request(toolbox, task, careless))
        stage = re.match(r"Stage (\d+) of (\d+)", task)
        if stage is None or stage[1] == stage[2] or NEXT_STAGE not in toolbox.tools:
            return rule_based.answer("I edited the flow as asked.", [], "I did not run it.")
        task = (await read(toolbox, NEXT_STAGE, {"finished": int(stage[1])}))["task"]


async def solve_hastily(toolbox: Toolbox) -> Json:
    return await solve(toolbox, careless=True)


async def guess(toolbox: Toolbox) -> Json:
    await read(toolbox, "read_flow", {})
    return rule_based.answer("The flow is right as it is.", [], "I did not try it.")


def give_up() -> Json:
    return rule_based.answer("I cannot tell what the flow needs.", [], "I did not look.")


async def carry_out(request: Request) -> None:
    """Edit the flow, and plan again after a conflict. A careless agent sends its old plan again."""
    recipe, edits = recipe_for(request.task), list[Json]()
    for _ in range(_TRIES):
        revision = (await read(request.toolbox, "read_flow", {"query": "start"}))["revision"]
        edits = edits if edits and request.careless else await recipe(request)
        order = {"expectedRevision": revision, "edits": edits, "idempotencyKey": f"on-{revision}"}
        reply = await request.toolbox.call(EDIT, order)
        if reply.ok:
            await read(request.toolbox, "check_flow", {})
            return
        if reply.status != 409:
            break
    raise AgentFailure("no_answer", f"The edit was refused: {reply.body['error']['message']}")
