"""The steps of each check, and the two tools through which the lab's host takes them."""

from dataclasses import dataclass

from pydantic import Field

from agentlab.core.browser_steps import Action, Seen, Step, Steps
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import Changed
from agentlab.worlds.tools import read, write
from agentlab.worlds.workspace.orders import EAST, EAST_TASK, ORDERS, SUMMARY, SUMMARY_TASK

CHECKS = ("summary", "east-summary", "reload", "previews")
MADE = (SUMMARY, EAST)


class State(Model):
    """What was seen is in the receipts. This holds only how far the host has come."""

    orders: str
    reported: list[Seen] = Field(default_factory=list)


class Recorded(Model):
    recorded: bool = True


def step_id(check: str, action: Action, file: str | None = None) -> str:
    return f"{check}: {action} {file}" if file else f"{check}: {action}"


def steps_of(check: str, state: State) -> list[Step]:
    picture = f"{CHECKS.index(check) + 1}-{check}"

    def step(action: Action, file: str | None = None, **more: str) -> Step:
        return Step(id=step_id(check, action, file), action=action, file=file, **more)

    def task(text: str) -> list[Step]:
        # The second picture replaces the first, which is for a run that is cut short in between.
        return [step("send", text=text, screenshot=picture), step("wait", screenshot=picture)]

    if check == "summary":
        return [
            step("upload", ORDERS, text=state.orders),
            *task(SUMMARY_TASK),
            step("read", SUMMARY),
        ]
    if check == "east-summary":
        return [*task(EAST_TASK), *(step("read", file) for file in (EAST, SUMMARY, ORDERS))]
    if check == "reload":
        return [step("reload", screenshot=picture), *(step("read", file) for file in MADE)]
    there = {seen.step for seen in state.reported if seen.status == "done"}
    return [
        step("preview", file, screenshot=f"{picture}-{file.removesuffix('.json')}")
        for file in MADE
        if step_id("reload", "read", file) in there
    ]


@dataclass(frozen=True)
class StepTools:
    state: State

    @read(route="/get-steps", records="steps")
    def get_steps(self) -> Steps:
        """The steps that are left of the current check. None once all are over."""
        reported = self.state.reported
        done = {seen.step for seen in reported}
        for check in () if any(seen.ends_the_visit for seen in reported) else CHECKS:
            if left := [step for step in steps_of(check, self.state) if step.id not in done]:
                return Steps(check=check, steps=left)
        return Steps(steps=[])

    @write(route="/report-step", flatten=True)
    def report_step(self, seen: Seen) -> Changed:
        """Record what the next step showed."""
        if [seen.step] != [step.id for step in self.get_steps().steps[:1]]:
            raise BadInput("invalid_target", "That is not the next step. None is taken twice.")
        reported = [*self.state.reported, Seen(step=seen.step, status=seen.status)]
        return Changed(Recorded(), self.state.model_copy(update={"reported": reported}))
