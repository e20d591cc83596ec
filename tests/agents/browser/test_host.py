"""Whose fault a step's trouble is. These steps never touch the page, so they need no browser."""

import asyncio
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.async_api import Error as BrowserError
from playwright.async_api import TimeoutError as BrowserTimeout

from agentlab.agents.browser import host
from agentlab.agents.browser import host as visit
from agentlab.agents.browser.adapter import Session
from agentlab.agents.browser.launch import host_failure
from agentlab.agents.browser.protocol import GAVE_UP, EvidenceFolder
from agentlab.core.agents import AppSettings
from agentlab.core.browser_steps import MAX_TEXT_BYTES, Step
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.events import Exited, Output


def session(model_url=None):
    context = SimpleNamespace(cookies=lambda: asyncio.sleep(0, []))
    page = SimpleNamespace(on=lambda *_: None, context=context)
    return Session(page, Path.cwd(), None, model_url, live=False)


def read(act, seconds=60):
    async def read_file(_name):
        return await found if asyncio.iscoroutine(found := act()) else found

    settings = SimpleNamespace(app=AppSettings(check_seconds=seconds), secrets=["the-key"])
    visiting = visit.StepRunner(
        SimpleNamespace(read_file=read_file), session(), EvidenceFolder(Path()), settings
    )
    return asyncio.run(visiting.take(Step(id="read", action="read", file="a"), seconds))


def raising(error):
    def act():
        raise error

    return act


@pytest.mark.parametrize("act", [lambda: asyncio.sleep(600), lambda: time.sleep(600)])
def test_time_runs_out_whether_the_adapter_waits_or_blocks(act, monkeypatch):
    monkeypatch.setattr(visit, "_BLOCKED_SECONDS", 0.05)

    assert read(act, seconds=0.01).status == "out_of_time"


@pytest.mark.parametrize(
    "error",
    [
        BrowserTimeout("Timeout 5ms exceeded.\nCall log"),
        TimeoutError(),
        AssertionError("Locator expected to be visible"),
        BrowserError("Page.reload: net::ERR_CONNECTION_REFUSED"),
    ],
)
def test_a_page_that_is_not_as_it_should_be_is_the_apps_failure(error):
    assert read(raising(error)).status == "broken"


@pytest.mark.parametrize(
    "act", [raising(KeyError()), raising(BrowserError("Browser has been closed")), dict]
)
def test_a_mistake_in_the_adapter_or_a_dead_browser_is_not(act):
    with pytest.raises((KeyError, BrowserError, TypeError)):
        read(act)


def test_a_file_is_hashed_as_it_is_and_saved_without_secrets():
    seen = read(lambda: b"\xff the-key")

    assert (seen.text, seen.sha256) == ("\ufffd [REDACTED]", sha256(b"\xff the-key"))


def test_a_file_past_the_limit_is_not_shortened():
    assert read(lambda: "x" * MAX_TEXT_BYTES).status == "done"
    assert read(lambda: "x" * (MAX_TEXT_BYTES + 1)).text == "32,769 bytes, over the limit of 32,768"


@pytest.mark.parametrize(
    "line",
    [
        "Serving HTTP (http://127.0.0.1:81/a) ...",
        "Open http://127.0.0.1:81/a.",
        "Running on http://0.0.0.0:81/a",
        "Local: \\x1b[36mhttp://localhost:\\x1b[1m81\\x1b[22m/a\\x1b[39m",
        "Model at http://127.0.0.1:9/tap/v1, and \\x1b[1mhttp://127.0.0.1:81/a\\x1b[0m",
    ],
)
def test_an_apps_address_is_found_in_what_it_prints(line):
    async def main():
        tapped = session("http://127.0.0.1:9/tap/v1")
        server = await tapped.serve(sys.executable, "-ISc", f"print('{line}')")
        await server.process.wait()
        return server.url

    assert asyncio.run(main()) in ("http://127.0.0.1:81/a", "http://localhost:81/a")


def test_an_app_that_prints_no_address_is_told_that_it_must():
    adapter = SimpleNamespace(start=lambda _: asyncio.sleep(600))

    with pytest.raises(Exception, match=r"not ready within 0.01 s .* `serve` waits for"):
        asyncio.run(host._start(adapter, session(), 0.01))


def test_an_adapter_must_have_every_method(monkeypatch):
    Path("partial.py").write_text("class A:\n    async def start(s): ...\n    def stop(s): ...")
    monkeypatch.syspath_prepend(Path.cwd())

    with pytest.raises(Exception, match=r"needs an `async def` for upload, .* and stop"):
        asyncio.run(host.load("partial:A"))


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (78, f"{GAVE_UP}Chromium did not start\nThe app's last words", BadInput),
        (1, f"{GAVE_UP}The adapter failed", HarnessFault),
        (-9, "", HarnessFault),
        (0, "", HarnessFault),
    ],
)
def test_a_host_that_ends_without_an_answer_is_never_the_apps_failure(status, said, kind):
    output = Output(text=said, bytes=len(said))

    assert type(host_failure(Exited(status=status, stdout=output, stderr=output))) is kind
