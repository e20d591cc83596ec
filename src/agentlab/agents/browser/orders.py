"""What the lab tells a browser agent's host, and how the host says that it could not go on."""

from pydantic import Field

from agentlab.contracts.agents import AppSettings
from agentlab.contracts.models import Model

GAVE_UP = "agentlab: gave up: "
"""It opens the host's last line on stderr, if the adapter or the browser failed."""


class Orders(Model):
    """They go down a pipe, since the app could read the host's environment and its arguments."""

    url: str
    token: str = Field(repr=False)
    secrets: list[str] = Field(repr=False)
    app: AppSettings
    chromium: str
    home: str
    evidence: str
    model_url: str | None
