"""What a world asks the lab to do in a browser-driven app, and what the lab then saw."""

from typing import Literal

from agentlab.core.models import Model

GET_STEPS, REPORT_STEP = "get_steps", "report_step"
MAX_TEXT_BYTES = 32 * 1024
"""Even with every character escaped, a report then fits in one request."""

Action = Literal["upload", "send", "wait", "read", "reload", "preview"]
Status = Literal["done", "absent", "too_large", "out_of_time", "broken"]


class Step(Model):
    """`text` is a file to upload or a task to send. `screenshot` names one to take afterwards."""

    id: str
    action: Action
    file: str | None = None
    text: str | None = None
    screenshot: str | None = None


class Steps(Model):
    """Those of one check, which share its time. There are none once all is over."""

    check: str | None = None
    steps: list[Step]


class Seen(Model):
    """`text` is sanitised, and says what went wrong if anything did. The hash is of the bytes."""

    step: str
    status: Status
    text: str | None = None
    sha256: str | None = None

    @property
    def ends_the_visit(self) -> bool:
        return self.status in ("out_of_time", "broken")
