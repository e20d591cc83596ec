"""One lab: its settings, its database and its keys."""

from collections.abc import Callable
from dataclasses import dataclass

from agentlab.core.settings import Settings
from agentlab.store.database import Database
from agentlab.store.keys import Keyring
from agentlab.store.postgres import embedded


@dataclass(frozen=True)
class Lab:
    settings: Settings
    database: Database
    keyring: Keyring


def connect(settings: Settings, progress: Callable[[str], None] = lambda _: None) -> Lab:
    """Connect to a lab, starting its embedded server if need be. Do not migrate or recover."""
    if settings.database_url:
        advice = "Check AGENTLAB_DATABASE_URL and that server, or unset it to use the lab's own."
        database = Database(settings.database_url, advice=advice)
    else:
        url = embedded.start(settings.home, progress)
        database = Database(url, advice="Start it with `agentlab db start`.")
    return Lab(settings, database, Keyring(settings))
