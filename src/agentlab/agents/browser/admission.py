"""What must hold before an app is started: a browser, a home outside the checkout, a real key."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from agentlab.agents.browser.chromium import find_chromium
from agentlab.contracts.agents import Agent, AppSettings
from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import bundled
from agentlab.sandbox.surroundings import passed_on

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
    """The canonical folder in which each run's home is made."""
    assert agent.origin, "admission refuses code that has none"
    own, named = Path(agent.origin.folder), agent.definition.app.home
    spelt = own / os.path.expanduser(named) if named else tempfile.gettempdir()  # noqa: PTH111
    folder = Path(os.path.realpath(spelt))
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
