"""The lab's side of an app's run: a fresh home and orders going in, and evidence coming out."""

import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from agentlab.agents.browser.admission import check_app, homes_folder
from agentlab.agents.browser.chromium import find_chromium
from agentlab.agents.browser.evidence import Evidence
from agentlab.agents.browser.orders import GAVE_UP, Orders
from agentlab.agents.process.host import NOT_FOUND_STATUS
from agentlab.agents.process.posting import Handover, Posting
from agentlab.contracts.agents import Agent
from agentlab.contracts.cancelling import whatever_happens
from agentlab.contracts.errors import BadInput, HarnessFault, LabError
from agentlab.contracts.events import Exited
from agentlab.contracts.meter import FilingMeter
from agentlab.contracts.redaction import Redactor
from agentlab.sandbox.copies import SCRATCH_PREFIX
from agentlab.sandbox.output import last_words, quotable
from agentlab.sandbox.starting import CANNOT_START

# The app inherits it in place of the token, so that its strays are still found.
_MARK = "AGENTLAB_MARK"


@asynccontextmanager
async def app_handover(
    agent: Agent, posting: Posting, meter: FilingMeter
) -> AsyncIterator[Handover]:
    check_app(agent)  # A worker may have another environment than the command that admitted it.
    with ExitStack() as stack:
        scratch = stack.enter_context(_fresh_folder(Path(tempfile.gettempdir())))
        homes = homes_folder(agent) if agent.definition.app.home else scratch
        evidence = Evidence(stack.enter_context(_fresh_folder(scratch)))
        orders = Orders(
            url=posting.url,
            token=posting.token,
            secrets=posting.secrets,
            app=agent.definition.app,
            chromium=find_chromium(),
            home=str(stack.enter_context(_fresh_folder(homes))),
            evidence=str(evidence.folder),
            model_url=posting.tap_url,
        )

        def redactor() -> Redactor:
            return Redactor([*posting.secrets, *evidence.secrets()])

        told = {_MARK: secrets.token_hex(16), "TMPDIR": str(scratch)}
        try:
            yield Handover(told, _MARK, redactor, orders.model_dump_json().encode(), scratch)
        finally:
            await whatever_happens(evidence.attach(meter, redactor()))


def host_failure(exited: Exited) -> LabError:
    """The host answers whatever the app does, so an end without an answer is never the app's."""
    said = [line for line in exited.stderr.text.splitlines() if line.startswith(GAVE_UP)]
    reason = quotable(said[-1].removeprefix(GAVE_UP) if said else last_words(exited.stderr.text))
    output = "`agentlab show latest` has what it printed."
    if said and exited.status == NOT_FOUND_STATUS:
        return BadInput(CANNOT_START, f"The app cannot be driven. {reason.rstrip('.')}.", output)
    if not said:
        reason = f"The browser's host ended with status {exited.status}. {reason}"
    return HarnessFault("adapter_failed", f"{reason.rstrip('. ')}.", output)


@contextmanager
def _fresh_folder(parent: Path) -> Iterator[Path]:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        made = tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise BadInput(
            CANNOT_START,
            f"The app's home cannot be made: {error.strerror}.",
            "Set `home` in [app] to a folder that you can write to.",
        ) from None
    with made as folder:
        yield Path(os.path.realpath(folder))
