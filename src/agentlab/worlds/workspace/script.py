"""The steps of each check, and the two tools through which the lab's host takes them."""

from pydantic import Field

from agentlab.core.browser_steps import GET_STEPS, REPORT_STEP, Action, Seen, Step, Steps
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import Changed, Tool
from agentlab.worlds.workspace.orders import EAST, EAST_TASK, ORDERS, SUMMARY, SUMMARY_TASK

CHECKS = ("summary", "east-summary", "reload", "previews")
MADE = (SUMMARY, EAST)


class State(Model):
    """What was seen is in the receipts. This holds only how far the host has come."""

    orders: str
    reported: list[Seen] = Field(default_factory=list)


class NoInput(Model):
    pass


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


def tools(state: State) -> list[Tool]:
    def coming(_: object = None) -> Steps:
        done = {seen.step for seen in state.reported}
        for check in () if any(seen.ends_the_visit for seen in state.reported) else CHECKS:
            if left := [step for step in steps_of(check, state) if step.id not in done]:
                return Steps(check=check, steps=left)
        return Steps(steps=[])

    def record(seen: Seen) -> Changed:
        if [seen.step] != [step.id for step in coming().steps[:1]]:
            raise BadInput("invalid_target", "That is not the next step. None is taken twice.")
        reported = [*state.reported, Seen(step=seen.step, status=seen.status)]
        return Changed(Recorded(), state.model_copy(update={"reported": reported}))

    return [
        Tool(
            name=GET_STEPS,
            route="/get-steps",
            effect="read",
            description="The steps that are left of the current check. None once all are over.",
            input=NoInput,
            output=Steps,
            handler=coming,
            records_field="steps",
        ),
        Tool(
            name=REPORT_STEP,
            route="/report-step",
            effect="write",
            description="Record what the next step showed.",
            input=Seen,
            output=Recorded,
            handler=record,
        ),
    ]
