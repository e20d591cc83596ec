"""The process of a `browser` agent: drive its adapter through the steps that the world gives."""

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.async_api import Browser, async_playwright

from agentlab.agents.browser.adapter import METHODS, Adapter, Session
from agentlab.agents.browser.evidence import Evidence
from agentlab.agents.browser.orders import GAVE_UP, Orders
from agentlab.agents.browser.visit import OutOfTime, Visit, first_line, within
from agentlab.agents.process.host import NOT_FOUND_STATUS, find
from agentlab.agents.via.blocking import Tools
from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.models import Json
from agentlab.contracts.phrases import counted, listed
from agentlab.contracts.steps import GET_STEPS, REPORT_STEP, Seen, Steps
from agentlab.contracts.tools import SUBMIT_ANSWER

_WINDOW_WIDTH, _WINDOW_HEIGHT = 1100, 680
_LOAD_SECONDS, _STOP_SECONDS = 45, 10


class _GaveUp(Exception):
    """The adapter or the browser failed, which says nothing of the app."""

    def __init__(self, reason: str, status: int = NOT_FOUND_STATUS) -> None:
        super().__init__(reason)
        self.status = status


def main(target: str) -> int:
    orders = Orders.model_validate_json(sys.stdin.buffer.read())
    sys.path.insert(0, str(Path.cwd()))
    try:
        asyncio.run(_host(target, orders))
    except _GaveUp as reason:
        print(f"\n{GAVE_UP}{reason}", file=sys.stderr)
        return reason.status
    return 0


async def _host(target: str, orders: Orders) -> None:
    own_variables, tools = dict(os.environ), Tools(orders.url, orders.token)
    async with async_playwright() as playwright:
        os.environ["HOME"] = orders.home
        adapter = await load(target)
        with _blaming("Chromium did not start"):
            browser = await playwright.chromium.launch(
                executable_path=orders.chromium, env={**own_variables}, timeout=_LOAD_SECONDS * 1000
            )
        async with browser:
            taken = await _drive(adapter, browser, orders, tools)
    answer = {
        "diagnosis": f"The lab took the app through {counted(len(taken), 'step')} in Chromium.",
        "evidenceIds": [],
        "uncertainty": "This answer is the lab's own. Only what was seen in the app is judged.",
    }
    _call(tools, SUBMIT_ANSWER, answer)


async def _drive(adapter: Adapter, browser: Browser, orders: Orders, tools: Tools) -> list[Seen]:
    page = await browser.new_page(viewport={"width": _WINDOW_WIDTH, "height": _WINDOW_HEIGHT})
    page.context.set_default_timeout(0)  # The check's own time is the one limit.
    session = Session(page, Path(orders.home), orders.app.model, orders.model_url, orders.app.live)
    visit, taken = Visit(adapter, session, Evidence(Path(orders.evidence)), orders), []

    def report(seen: Seen) -> None:
        taken.append(seen)
        _call(tools, REPORT_STEP, seen.model_dump(exclude_none=True))

    try:
        with _blaming("The adapter's `start` failed"):
            await _start(adapter, session, orders.app.start_seconds)
        while (given := Steps.model_validate(_call(tools, GET_STEPS, {}))).steps:
            with _blaming(f"The adapter failed in the check `{given.check}`", status=1):
                await visit.check(given, report)
    except _GaveUp:
        await visit.learn_cookies()
        await visit.photograph("last-seen")
        raise
    finally:
        # Whatever `stop` leaves running, the lab ends.
        with suppress(_GaveUp), _blaming("The adapter's `stop` failed"):
            async with within(_STOP_SECONDS):
                await adapter.stop()
    return taken


async def _start(adapter: Adapter, session: Session, seconds: float) -> None:
    try:
        async with within(seconds):
            await adapter.start(session)
    except OutOfTime:
        late = f"The app was not ready within {seconds:g} s (`start_seconds`)."
        hint = " `serve` waits for it to print an address, such as http://localhost:3000"
        raise _GaveUp(late if session.servers else late + hint) from None


async def load(target: str) -> Adapter:
    with _blaming(f"{target} cannot be loaded"):
        async with within(_LOAD_SECONDS):
            if (kind := find(target)) is None:
                raise _GaveUp(f"There is no class {target}")
            adapter: Adapter = kind()
    lacking = [n for n in METHODS if not inspect.iscoroutinefunction(getattr(adapter, n, None))]
    if lacking:
        raise _GaveUp(f"{target} needs an `async def` for {listed(lacking, most=len(METHODS))}")
    return adapter


def _call(tools: Tools, name: str, arguments: Json) -> Json:
    reply = tools.call(name, arguments)
    if not reply.ok:
        raise HarnessFault(**reply.body["error"])
    return reply.body


@contextmanager
def _blaming(what: str, status: int = NOT_FOUND_STATUS) -> Iterator[None]:
    try:
        yield
    except _GaveUp:
        raise
    except Exception as error:
        traceback.print_exc()
        raise _GaveUp(f"{what}: {type(error).__name__}: {first_line(error)}", status) from None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
