"""Find the Chromium that is installed on this machine."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from agentlab.core.errors import BadInput
from agentlab.core.extras import require_extra
from agentlab.core.settings import load_settings

NO_CHROMIUM = "no_chromium"

_ON_PATH = (
    "chromium-headless-shell",  # The same engine without the rest, at far less cost.
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
)
_MAC_FOLDERS = ("/Applications", "~/Applications")
_MAC_APPS = ("Chromium", "Google Chrome")
_PLAYWRIGHT_PROGRAMS = ("chrome-headless-shell", "headless_shell", "chrome")


def find_chromium() -> str:
    """Return Chromium's path. Raise BadInput if it or Playwright is missing."""
    require_extra("browser", "A browser agent")
    if named := load_settings().chromium:
        if found := shutil.which(os.path.expanduser(named)):  # noqa: PTH111 - it never raises
            return str(Path(found).absolute())
        raise BadInput(
            NO_CHROMIUM,
            "AGENTLAB_CHROMIUM names no program.",
            "Give the path of Chromium's or Chrome's executable, or unset it.",
        )
    for found in filter(None, map(shutil.which, _usual_places())):
        return str(Path(found).absolute())
    raise BadInput(
        NO_CHROMIUM,
        "A browser agent needs Chromium, and none was found.",
        "Install Chromium or Chrome, run `playwright install chromium`, or set AGENTLAB_CHROMIUM.",
    )


def _usual_places() -> Iterator[str]:
    yield from _ON_PATH
    for folder in map(os.path.expanduser, _MAC_FOLDERS):
        yield from (f"{folder}/{app}.app/Contents/MacOS/{app}" for app in _MAC_APPS)
    downloads = os.environ.get("PLAYWRIGHT_BROWSERS_PATH")
    cache = Path(downloads or platformdirs.user_cache_path("ms-playwright"))
    for name in _PLAYWRIGHT_PROGRAMS:
        yield from map(str, sorted(cache.glob(f"chromium*/*/{name}"), reverse=True))
