"""Taking an app through one check's steps, and telling its failures from its adapter's."""

import asyncio
import re
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn, assert_never

from playwright.async_api import Error as BrowserError
from playwright.async_api import Request
from playwright.async_api import TimeoutError as BrowserTimeout

from agentlab.agents.browser.adapter import Adapter, Session
from agentlab.agents.browser.evidence import Evidence
from agentlab.agents.browser.orders import Orders
from agentlab.agents.browser.sanitiser import secrets_in
from agentlab.contracts.canonical import sha256
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.steps import MAX_TEXT_BYTES, Seen, Step, Steps
from agentlab.sandbox.output import quotable

_SCREENSHOT_SECONDS = 15
_LOOKS = ("read", "preview")
_BLOCKED_SECONDS = 2
_APP_IS_GONE = re.compile(r"ERR_CONNECTION|ERR_EMPTY_RESPONSE|ECONNRE|socket hang up")


class OutOfTime(Exception):
    """The lab's own clock ran out, and not one that the adapter set."""


class Visit:
    def __init__(self, adapter: Adapter, session: Session, evidence: Evidence, orders: Orders):
        self._adapter, self._session, self._evidence = adapter, session, evidence
        self._seconds = orders.app.check_seconds
        self._secrets = set(orders.secrets)
        session.page.on("request", self._notice)

    async def check(self, given: Steps, report: Callable[[Seen], None]) -> None:
        """Only the adapter's time counts. An exception is the adapter's or the browser's fault."""
        left, now = self._seconds, asyncio.get_running_loop().time
        for step in given.steps:
            self._evidence.note("\n".join(filter(None, [f"== {step.id}", step.text])))
            began = now()
            seen = await self.take(step, left)
            left -= now() - began
            self._evidence.note("\n".join(filter(None, [f"-> {seen.status}", seen.text])) + "\n")
            if name := step.screenshot or (seen.ends_the_visit and given.check):
                await self.photograph(name)
            await asyncio.to_thread(report, seen)
            if seen.ends_the_visit:
                return

    async def take(self, step: Step, seconds: float) -> Seen:
        seen = await self._take(step, seconds)
        await self.learn_cookies()
        return self._cleaned(seen)

    async def photograph(self, name: str) -> None:
        """Text that holds a known secret is painted over."""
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

    def _notice(self, request: Request) -> None:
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
            if not self._is_the_apps(error):
                raise
            return Seen(step=step.id, status="broken", text=first_line(error))
        if found is None:
            return Seen(step=step.id, status="absent" if step.action in _LOOKS else "done")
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

    def _is_the_apps(self, error: Exception) -> bool:
        """Playwright's `expect` raises AssertionError when the page is not as it should be."""
        if isinstance(error, BrowserTimeout | TimeoutError | AssertionError):
            return True
        exited = any(server.process.returncode for server in self._session.servers)
        return isinstance(error, BrowserError) and bool(exited or _APP_IS_GONE.search(str(error)))

    def _cleaned(self, seen: Seen) -> Seen:
        if seen.text is None:
            return seen
        text = seen.text
        if seen.ends_the_visit or len(text) <= MAX_TEXT_BYTES:
            text = Redactor(self._secrets).text(text)
        if seen.ends_the_visit:
            text = quotable(text)
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
            why = f"{size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}"
            return seen.model_copy(update={"status": "too_large", "text": why})
        return seen.model_copy(update={"text": text})


@asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    """A time limit that also holds for an adapter which blocks the loop, as `time.sleep` does."""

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
    """Playwright follows its message with a log."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
