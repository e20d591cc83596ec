"""The commands that open a trial and look into it."""

import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, CaptureOption, CaseName, Seed, chosen_case, the_lab
from agentlab.cli.terminal import Line, columns, command, present, say

if TYPE_CHECKING:
    from agentlab.contracts.changes import Change
    from agentlab.trials.inspection import Write

TrialName = Annotated[
    str,
    typer.Argument(metavar="TRIAL", help="The ID of a trial or of its run, a prefix, or `latest`."),
]


def start(
    case: CaseName = None, capture: CaptureOption = None, seed: Seed = 0, as_json: AsJson = False
) -> None:
    """Open a trial, and print a prompt and an MCP configuration that last an hour.

    Example: agentlab trial start plain-rollback
    """
    from agentlab.contracts.answers import Answer
    from agentlab.trials.invitation import mcp_config, prompt_for
    from agentlab.trials.opening import start_trial
    from agentlab.web.addresses import DEFAULT_URL, running_server
    from agentlab.worlds.registry import world_of

    chosen = chosen_case(case, capture)
    lab = the_lab()
    started, briefing = start_trial(lab, chosen, seed)
    live = running_server(lab.settings)
    url, run = live or DEFAULT_URL, started.run
    world = world_of(chosen)
    answered = not (
        world.can_verify(started.snapshot)
        and set(world.answer_shape(started.snapshot).model_fields) == set(Answer.model_fields)
    )
    prompt = prompt_for(briefing, url, started.token, answered=answered)
    config = mcp_config(url, started.token)
    afterwards = f"show {run.id[:8]}" if answered else f"trial verify {run.trial_id[:8]}"
    warnings = [] if live else [f"No server is running. Start one with: {command('serve')}"]
    document = {
        "trialId": run.trial_id,
        "runId": run.id,
        "token": started.token,
        "url": url,
        "mcpUrl": config["mcpServers"]["agentlab"]["url"],
        "mcpConfig": config,
        "prompt": prompt,
        "warnings": warnings,
    }
    lines: list[Line] = [
        [(f"Trial {run.trial_id[:8]}", "bold"), f", run {run.id[:8]}"],
        "",
        [("The prompt, to paste into an assistant:", "bold")],
        *prompt.splitlines(),
        "",
        [("Its MCP configuration:", "bold")],
        json.dumps(config),
        "",
        [("Or in a terminal:", "bold")],
        f"export AGENTLAB_URL={shlex.quote(url)} AGENTLAB_TOKEN={started.token}",
        command("tool list"),
        "",
        f"Watch it at {url}/trials/{run.trial_id}",
        f"Afterwards: {command(afterwards)}",
    ]
    present(as_json, document, lines)
    for warning in warnings:
        say([(warning, "yellow")])


def inspect(name: TrialName, as_json: AsJson = False) -> None:
    """Show a trial's state, the actions committed in it, and every write that the agent sent.

    Example: agentlab trial inspect latest
    """
    from agentlab.trials.inspection import inspect_trial

    found = inspect_trial(the_lab(), name)
    title = f", {found.case or found.capture_id}: run {found.run_id[:8]} is {found.status}"
    lines: list[Line] = [[(f"Trial {found.trial_id[:8]}", "bold"), title]]
    if state := found.state:
        lines.append(f"{state['currentDeploymentId']} is current, at revision {state['revision']}.")
        health = [
            [each["id"], "healthy" if each["healthy"] else "failing"]
            for each in state["deployments"]
        ]
        lines += columns(health, indent="  ")
        lines += [action.summary for action in found.actions] or ["No action has been committed."]
    if found.history:
        lines += ["The agent's writes:", *columns(list(map(_row, found.history)), indent="  ")]
    present(as_json, found, lines)


def promote(name: TrialName, as_json: AsJson = False) -> None:
    """Play another actor, who promotes the newest deployment behind the agent's back.

    Example: agentlab trial promote latest
    """
    from agentlab.trials.inspection import promote_in_trial

    action = promote_in_trial(the_lab(), name)
    present(as_json, {"action": action}, [action.summary])


def diff(name: TrialName, as_json: AsJson = False) -> None:
    """Show what has changed in a trial's world since its newest run began.

    Example: agentlab trial diff latest
    """
    from agentlab.trials.changes import diff_trial

    found = diff_trial(the_lab(), name)
    lines = [line for change in found.changes for line in _spelt(change)]
    present(as_json, found, lines or ["Nothing has changed."])


def _spelt(change: "Change") -> Iterator[Line]:
    yield [(".".join(change.path), "bold")]
    if change.kind != "added":
        yield [(f"  - {json.dumps(change.before, ensure_ascii=False)}", "red")]
    if change.kind != "removed":
        yield [(f"  + {json.dumps(change.after, ensure_ascii=False)}", "green")]


def _row(write: "Write") -> list[str]:
    fate = f"refused: {write.error}" if write.error else "accepted"
    if write.response_lost:
        fate = "accepted, response lost"
    return [write.tool, str(write.status), fate, json.dumps(write.input)]
