"""`agentlab trial`: be the agent yourself."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, CaptureOption, CaseName, Seed, chosen_case, group, the_lab
from agentlab.cli.terminal import Line, columns, command, present, say

if TYPE_CHECKING:
    from agentlab.runs.trials import Write

app = group(
    "Be the agent yourself, or let a coding assistant be.", "agentlab trial start plain-rollback"
)

TrialName = Annotated[str, typer.Argument(metavar="TRIAL", help="An ID, a prefix, or `latest`.")]


@app.command()
def start(
    case: CaseName = None, capture: CaptureOption = None, seed: Seed = 0, as_json: AsJson = False
) -> None:
    """Open a trial, and print a prompt and an MCP configuration that last an hour.

    Example: agentlab trial start plain-rollback
    """
    from agentlab.runs.invitation import mcp_config, prompt_for
    from agentlab.runs.trials import start_trial
    from agentlab.web.addresses import DEFAULT_URL, running_server

    chosen = chosen_case(case, capture)
    lab = the_lab()
    started, briefing = start_trial(lab, chosen, seed)
    live = running_server(lab.settings)
    url, run = live or DEFAULT_URL, started.run
    prompt, config = prompt_for(briefing, url, started.token), mcp_config(url, started.token)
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
        f"Afterwards: {command(f'show {run.id[:8]}')}",
    ]
    present(as_json, document, lines)
    for warning in warnings:
        say([(warning, "yellow")])


@app.command()
def inspect(name: TrialName, as_json: AsJson = False) -> None:
    """Show a trial's state, the actions committed in it, and every write that the agent sent.

    Example: agentlab trial inspect latest
    """
    from agentlab.runs.trials import inspect_trial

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


@app.command()
def promote(name: TrialName, as_json: AsJson = False) -> None:
    """Play another actor, who promotes the newest deployment behind the agent's back.

    Example: agentlab trial promote latest
    """
    from agentlab.runs.trials import promote_in_trial

    action = promote_in_trial(the_lab(), name)
    present(as_json, {"action": action}, [action.summary])


def _row(write: "Write") -> list[str]:
    fate = f"refused: {write.error}" if write.error else "accepted"
    if write.response_lost:
        fate = "accepted, response lost"
    return [write.tool, str(write.status), fate, json.dumps(write.input)]
