"""The steps that a world asks the lab to take in a browser, and what the lab then saw."""

from typing import Literal

from agentlab.core.models import Model

GET_STEPS, REPORT_STEP = "get_steps", "report_step"
MAX_TEXT_BYTES = 32 * 1024
"""The most text in a report. It fits in one request even with every character escaped."""

Action = Literal["upload", "send", "wait", "read", "reload", "preview"]
Status = Literal["done", "absent", "too_large", "out_of_time", "broken"]


class Step(Model):
    """One action in a browser.

    `text` is a file to upload or a task to send. `screenshot` names one to take afterwards.
    """

    id: str
    action: Action
    file: str | None = None
    text: str | None = None
    screenshot: str | None = None


class Steps(Model):
    """The steps of one check, which share its time limit. The list is empty once all are done."""

    check: str | None = None
    steps: list[Step]


# This docstring is in the schema of report_step.
class Seen(Model):
    """`text` is sanitised, and says what went wrong if anything did. The hash is of the bytes."""

    step: str
    status: Status
    text: str | None = None
    sha256: str | None = None

    @property
    def ends_the_run(self) -> bool:
        return self.status in ("out_of_time", "broken")
