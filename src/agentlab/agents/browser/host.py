"""The process of a `browser` agent: drive its adapter through the steps that the world gives."""

import asyncio
import inspect
import os
import re
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NoReturn, assert_never

from playwright.async_api import Browser, Request, async_playwright
from playwright.async_api import Error as BrowserError
from playwright.async_api import TimeoutError as BrowserTimeout

from agentlab.agents.browser.adapter import METHODS, Adapter, Session
from agentlab.agents.browser.protocol import GAVE_UP, EvidenceFolder, HostSettings
from agentlab.agents.python_host import NOT_FOUND_STATUS, find
from agentlab.agents.via.blocking import Tools
from agentlab.core.browser_steps import GET_STEPS, MAX_TEXT_BYTES, REPORT_STEP, Seen, Step, Steps
from agentlab.core.canonical import sha256
from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.core.phrases import counted, listed
from agentlab.core.redaction import SECRET_IN_URL, Redactor
from agentlab.core.tools import SUBMIT_ANSWER
from agentlab.process.output import quotable

# A shorter value, as in theme=dark, would redact ordinary words wherever they appear.
_SHORTEST_SECRET = 12


def secrets_in(addresses: Iterable[str], cookies: Iterable[str]) -> set[str]:
    """Find the secrets in addresses and cookies, so that they are redacted wherever they appear."""
    tokens = [token for address in addresses for token in SECRET_IN_URL.findall(address)]
    return {value for value in (*tokens, *cookies) if len(value) >= _SHORTEST_SECRET}


_SCREENSHOT_SECONDS = 15
_READ_ACTIONS = ("read", "preview")
_BLOCKED_SECONDS = 2
_APP_IS_GONE = re.compile(r"ERR_CONNECTION|ERR_EMPTY_RESPONSE|ECONNRE|socket hang up")


class OutOfTime(Exception):
    """The lab's time limit ran out, as opposed to a timeout that the adapter set."""


class StepRunner:
    """Takes an adapter through steps, and saves what was seen as evidence."""

    def __init__(
        self, adapter: Adapter, session: Session, evidence: EvidenceFolder, settings: HostSettings
    ):
        self._adapter, self._session, self._evidence = adapter, session, evidence
        self._seconds = settings.app.check_seconds
        self._secrets = set(settings.secrets)
        session.page.on("request", self._on_request)

    async def check(self, given: Steps, report: Callable[[Seen], None]) -> None:
        """Run the steps of one check, and report each.

        Only the adapter's time counts. An exception is the fault of the adapter or the browser.
        """
        left, now = self._seconds, asyncio.get_running_loop().time
        for step in given.steps:
            self._evidence.note("\n".join(filter(None, [f"== {step.id}", step.text])))
            began = now()
            seen = await self.take(step, left)
            left -= now() - began
            self._evidence.note("\n".join(filter(None, [f"-> {seen.status}", seen.text])) + "\n")
            if name := step.screenshot or (seen.ends_the_run and given.check):
                await self.screenshot(name)
            await asyncio.to_thread(report, seen)
            if seen.ends_the_run:
                return

    async def take(self, step: Step, seconds: float) -> Seen:
        seen = await self._take(step, seconds)
        await self.learn_cookies()
        return self._cleaned(seen)

    async def screenshot(self, name: str) -> None:
        """Save a screenshot, with any text that holds a known secret masked."""
        page = self._session.page
        hidden = [page.get_by_text(secret) for secret in self._secrets]
        try:
            picture = await page.screenshot(mask=hidden, timeout=_SCREENSHOT_SECONDS * 1000)
        except BrowserError as error:
            self._evidence.note(f"No screenshot could be taken: {first_line(error)}\n")
        else:
            self._evidence.add_screenshot(name, picture)

    async def learn_cookies(self) -> None:
        with suppress(BrowserError):
            cookies = await self._session.page.context.cookies()
            self._learn(secrets_in([], [cookie.get("value", "") for cookie in cookies]))

    def _on_request(self, request: Request) -> None:
        self._learn(secrets_in([request.url], []))

    def _learn(self, secrets: set[str]) -> None:
        self._evidence.add_secrets(secrets - self._secrets)
        self._secrets |= secrets

    async def _take(self, step: Step, seconds: float) -> Seen:
        try:
            async with within(seconds):
                found = await self._act(step)
        except OutOfTime:
            budget = f"the check's {self._seconds:g} s ran out"
            return Seen(step=step.id, status="out_of_time", text=budget)
        except Exception as error:
            if not self._caused_by_app(error):
                raise
            return Seen(step=step.id, status="broken", text=first_line(error))
        if found is None:
            return Seen(step=step.id, status="absent" if step.action in _READ_ACTIONS else "done")
        if not isinstance(found, bytes | str):
            raise TypeError(f"it returned a {type(found).__name__}, and not text or None")
        content = found.encode(errors="replace") if isinstance(found, str) else found
        text = content.decode(errors="replace")
        return Seen(step=step.id, status="done", text=text, sha256=sha256(content))

    async def _act(self, step: Step) -> bytes | str | None:
        adapter, file, text = self._adapter, step.file or "", step.text or ""
        match step.action:
            case "upload":
                await adapter.upload(file, text.encode())
            case "send":
                await adapter.send(text)
            case "reload":
                await adapter.reload()
            case "wait":
                return await adapter.wait_until_quiet()
            case "read":
                return await adapter.read_file(file)
            case "preview":
                return await adapter.read_preview(file)
            case _:
                assert_never(step.action)
        return None

    def _caused_by_app(self, error: Exception) -> bool:
        """Return whether the app caused an error. Playwright's `expect` raises AssertionError."""
        if isinstance(error, BrowserTimeout | TimeoutError | AssertionError):
            return True
        exited = any(server.process.returncode for server in self._session.servers)
        return isinstance(error, BrowserError) and bool(exited or _APP_IS_GONE.search(str(error)))

    def _cleaned(self, seen: Seen) -> Seen:
        if seen.text is None:
            return seen
        text = seen.text
        if seen.ends_the_run or len(text) <= MAX_TEXT_BYTES:
            text = Redactor(self._secrets).text(text)
        if seen.ends_the_run:
            text = quotable(text)
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
            why = f"{size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}"
            return seen.model_copy(update={"status": "too_large", "text": why})
        return seen.model_copy(update={"text": text})


@asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    """Set a time limit that also stops an adapter that blocks the loop, as `time.sleep` does."""

    def interrupt(*_: object) -> NoReturn:
        raise OutOfTime

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0) + _BLOCKED_SECONDS)
    try:
        async with asyncio.timeout(seconds) as clock:
            yield
    except TimeoutError as error:
        raise OutOfTime if clock.expired() else error from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def first_line(error: BaseException) -> str:
    """Return the first line of an error, without the log that Playwright adds."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


_WINDOW_WIDTH, _WINDOW_HEIGHT = 1100, 680
_LOAD_SECONDS, _STOP_SECONDS = 45, 10


class _GaveUp(Exception):
    """The adapter or the browser failed, which says nothing of the app."""

    def __init__(self, reason: str, status: int = NOT_FOUND_STATUS) -> None:
        super().__init__(reason)
        self.status = status


def main(target: str) -> int:
    settings = HostSettings.model_validate_json(sys.stdin.buffer.read())
    sys.path.insert(0, str(Path.cwd()))
    try:
        asyncio.run(_host(target, settings))
    except _GaveUp as reason:
        print(f"\n{GAVE_UP}{reason}", file=sys.stderr)
        return reason.status
    return 0


async def _host(target: str, settings: HostSettings) -> None:
    own_variables, tools = dict(os.environ), Tools(settings.url, settings.token)
    async with async_playwright() as playwright:
        os.environ["HOME"] = settings.home
        adapter = await load(target)
        with _giving_up_on_error("Chromium did not start"):
            browser = await playwright.chromium.launch(
                executable_path=settings.chromium,
                env={**own_variables},
                timeout=_LOAD_SECONDS * 1000,
            )
        async with browser:
            taken = await _drive(adapter, browser, settings, tools)
    answer = {
        "diagnosis": f"The lab took the app through {counted(len(taken), 'step')} in Chromium.",
        "evidenceIds": [],
        "uncertainty": "This answer is the lab's own. Only what was seen in the app is judged.",
    }
    _call(tools, SUBMIT_ANSWER, answer)


async def _drive(
    adapter: Adapter, browser: Browser, settings: HostSettings, tools: Tools
) -> list[Seen]:
    page = await browser.new_page(viewport={"width": _WINDOW_WIDTH, "height": _WINDOW_HEIGHT})
    page.context.set_default_timeout(0)  # The check's own time is the one limit.
    session = Session(
        page, Path(settings.home), settings.app.model, settings.model_url, settings.app.live
    )
    visit, taken = (
        StepRunner(adapter, session, EvidenceFolder(Path(settings.evidence)), settings),
        [],
    )

    def report(seen: Seen) -> None:
        taken.append(seen)
        _call(tools, REPORT_STEP, seen.model_dump(exclude_none=True))

    try:
        with _giving_up_on_error("The adapter's `start` failed"):
            await _start(adapter, session, settings.app.start_seconds)
        while (given := Steps.model_validate(_call(tools, GET_STEPS, {}))).steps:
            with _giving_up_on_error(f"The adapter failed in the check `{given.check}`", status=1):
                await visit.check(given, report)
    except _GaveUp:
        await visit.learn_cookies()
        await visit.screenshot("last-seen")
        raise
    finally:
        # Whatever `stop` leaves running, the lab ends.
        with suppress(_GaveUp), _giving_up_on_error("The adapter's `stop` failed"):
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
    with _giving_up_on_error(f"{target} cannot be loaded"):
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
def _giving_up_on_error(what: str, status: int = NOT_FOUND_STATUS) -> Iterator[None]:
    """Give up with the reason `what` if the block raises an exception."""
    try:
        yield
    except _GaveUp:
        raise
    except Exception as error:
        traceback.print_exc()
        raise _GaveUp(f"{what}: {type(error).__name__}: {first_line(error)}", status) from None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
