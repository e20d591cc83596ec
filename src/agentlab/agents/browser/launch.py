"""Check that a browser agent can start, prepare its home, and collect its evidence.

The app never gets the trial's token, address or task, and its tap has a port with no tools on it.
"""

import os
import re
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from agentlab.agents.browser.chromium import find_chromium
from agentlab.agents.browser.protocol import GAVE_UP, EvidenceFolder, HostSettings
from agentlab.agents.launch_spec import LaunchSpec, ProcessInputs
from agentlab.agents.python_host import NOT_FOUND_STATUS
from agentlab.core.agents import Agent, AppSettings
from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.events import Exited
from agentlab.core.redaction import Redactor
from agentlab.core.settings import bundled
from agentlab.llm.meter import ProcessMeter
from agentlab.process.copies import SCRATCH_PREFIX
from agentlab.process.environment import passed_on
from agentlab.process.output import last_error_line, quotable
from agentlab.process.start_checks import CANNOT_START

_SHORTEST_KEY = 16
# Words stand between separators, so that one which a real key holds by chance does not count.
_PLACEHOLDER = re.compile(
    r"(?<![a-z0-9])(test|mock|fake|dummy|your|todo|here)(?![a-z0-9])"
    r"|placeholder|change.?me|replace.?me|example|redacted|(\w)\2{7}|[<>${}*…\s]|\.\.\.",
    re.IGNORECASE,
)


def check_app(agent: Agent) -> None:
    definition = agent.definition
    if agent.isolated:
        raise BadInput(
            "invalid_agent",
            f"{definition.name} drives a browser, which cannot run in the sandbox.",
            "Remove `isolate`, and run the lab itself in a container to confine the app.",
        )
    check_key(definition.app, passed_on(definition.env))
    homes_folder(agent)
    find_chromium()


def check_key(app: AppSettings, passed: Mapping[str, str]) -> None:
    key = passed.get(app.key, "").strip()
    if app.live and (len(key) < _SHORTEST_KEY or _PLACEHOLDER.search(key)):
        raise BadInput(
            "missing_key",
            f"The run is declared live, and {app.key} "
            f"{'holds a placeholder' if key else 'is not set'}.",
            "Set the real key in the environment or in .env.",
        )


def homes_folder(agent: Agent) -> Path:
    """Return the canonical folder in which each run's home is made."""
    assert agent.origin, "admission refuses code that has none"
    own, named = Path(agent.origin.folder), agent.definition.app.home
    given = own / os.path.expanduser(named) if named else tempfile.gettempdir()  # noqa: PTH111
    folder = Path(os.path.realpath(given))
    repository = next((each for each in (own, *own.parents) if (each / ".git").exists()), None)
    checkouts = [bundled("fixtures").parent, *filter(None, [repository])]
    # By identity, since a file system may ignore case.
    existing = filter(os.path.exists, (folder, *folder.parents))
    if any(each.samefile(checkout) for each in existing for checkout in checkouts):
        raise BadInput(
            "guarded_path",
            "The app's home would lie inside the checkout, beside the code that judges it.",
            f"{folder} is in it. Set `home` in [app] to a folder elsewhere.",
        )
    return folder


# The app inherits it in place of the token, so that its orphaned processes are still found.
_MARK = "AGENTLAB_MARK"


@asynccontextmanager
async def app_inputs(
    agent: Agent, launch_spec: LaunchSpec, meter: ProcessMeter
) -> AsyncIterator[ProcessInputs]:
    """Prepare the folders and settings of a browser agent, and save its evidence afterwards."""
    check_app(agent)  # A worker may have another environment than the command that admitted it.
    with ExitStack() as stack:
        scratch = stack.enter_context(_fresh_folder(Path(tempfile.gettempdir())))
        homes = homes_folder(agent) if agent.definition.app.home else scratch
        evidence = EvidenceFolder(stack.enter_context(_fresh_folder(scratch)))
        settings = HostSettings(
            url=launch_spec.url,
            token=launch_spec.token,
            secrets=launch_spec.secrets,
            app=agent.definition.app,
            chromium=find_chromium(),
            home=str(stack.enter_context(_fresh_folder(homes))),
            evidence=str(evidence.folder),
            model_url=launch_spec.tap_url,
        )

        def redactor() -> Redactor:
            return Redactor([*launch_spec.secrets, *evidence.secrets()])

        told = {_MARK: secrets.token_hex(16), "TMPDIR": str(scratch)}
        try:
            yield ProcessInputs(told, _MARK, redactor, settings.model_dump_json().encode(), scratch)
        finally:
            await shield_from_cancel(evidence.attach(meter, redactor()))


def host_failure(exited: Exited) -> LabError:
    """Explain a host that ended with no answer. The host always answers for a failing app."""
    said = [line for line in exited.stderr.text.splitlines() if line.startswith(GAVE_UP)]
    reason = quotable(
        said[-1].removeprefix(GAVE_UP) if said else last_error_line(exited.stderr.text)
    )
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
