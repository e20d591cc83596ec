"""Real Chromium on a real workbench, and what every page must be: accessible, and no wider."""

import json
import os
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import httpx2
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import sync_playwright

from agentlab.agents.browser.chromium import find_chromium
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded
from agentlab.trials.lifecycle import start_trial
from agentlab.web.addresses import running_server
from tests.support.commands import PATIENCE, Commands, eventually
from tests.support.network import steady_network
from tests.support.programs import missing

WIDE = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 844}

_GRAVE_FINDINGS = """async (options) => {
    const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
    return violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.map((n) => `${id}: ${n.html} ${n.failureSummary}`));
}"""
# The markup is the same at every size and in both schemes, so only these can come out otherwise.
_RULES_OF_APPEARANCE = {
    "runOnly": ["color-contrast", "link-in-text-block", "link-name", "scrollable-region-focusable"]
}
_OVERFLOWING = """() => [...document.querySelectorAll("html, aside, dialog, .dialog-body, .card")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => box.cloneNode().outerHTML)"""


def chromium_program():
    try:
        return find_chromium()
    except BadInput as error:
        return missing(str(error))


@contextmanager
def chromium(*flags):
    """This thread runs an event loop meanwhile."""
    program = chromium_program()
    with (
        steady_network(),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as browser,
    ):
        yield browser


def serve(commands, settings, *, port=0, **variables):
    """A new `agentlab serve` process, and its address."""
    process = commands.start("serve", "--port", port, **variables)
    eventually(lambda: running_server(settings) or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return process, running_server(settings)


@contextmanager
def throwaway_workbench():
    """A lab in a temporary home, and the address of its workbench, for scripts."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        settings = Settings(home=Path(folder) / "home")
        for name in [name for name in os.environ if name.startswith("AGENTLAB_")]:
            if name != "AGENTLAB_POSTGRES_BIN":
                del os.environ[name]
        try:
            lab = open_lab(settings)
            with closing(lab.database), Commands(settings) as commands:
                yield lab, serve(commands, settings)[1]
        finally:
            embedded.stop(settings.home)


class Person(httpx2.Client):
    """Drives a trial on a recording of daily through the workbench's tool routes, call by call."""

    def __init__(self, lab, url, case):
        started, _ = start_trial(lab, case, seed=0)
        headers = {"Authorization": f"Bearer {started.token}", "Content-Type": "application/json"}
        super().__init__(
            base_url=f"{url}/api/tools", headers=headers, trust_env=False, timeout=PATIENCE
        )
        self.capture_id = started.run.capture_id
        self.address = f"/runs/{started.run.id}"

    def read_requests(self, **query):
        self.get("/daily/get-http-observations", params=query).raise_for_status()

    def read_logs(self, **query):
        self.get("/daily/get-logs", params=query).raise_for_status()

    def answer(self, *cited, diagnosis="The feed failed.", uncertainty="The cause is unknown."):
        """That the feed is failing, on the strength of http-0002."""
        availability = {
            "state": "failing",
            "failureEvidenceIds": ["http-0002"],
            "recoveryEvidenceIds": [],
        }
        prose = {"diagnosis": diagnosis, "uncertainty": uncertainty}
        answer = {**prose, "evidenceIds": cited, "availability": availability}
        self.post("/submit-answer", content=json.dumps(answer)).raise_for_status()


def verdict(page):
    return page.get_by_role("heading", level=1)


def audit(page):
    """The page as it stands: wide and light, then as narrow as a phone and dark."""
    size = page.viewport_size
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    for viewport, scheme, rules in ((WIDE, "light", {}), (PHONE, "dark", _RULES_OF_APPEARANCE)):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        findings = page.evaluate(_GRAVE_FINDINGS, rules) + page.evaluate(_OVERFLOWING)
        assert not findings, "\n".join([f"{page.url}, {scheme}:", *findings])
    page.set_viewport_size(size)
    page.emulate_media(color_scheme="light")
