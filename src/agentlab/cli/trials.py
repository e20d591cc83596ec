"""`agentlab trial`: open a trial, look into it, verify it and report on it."""

import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentlab.cli.options import (
    DEFAULT_URL,
    AsJson,
    CaptureOption,
    CaseName,
    Seed,
    command_group,
    the_lab,
)
from agentlab.core.errors import Exit
from agentlab.core.phrases import counted
from agentlab.terminal.output import Line, Styled, columns, command, heading, present, say, status

if TYPE_CHECKING:
    from agentlab.core.diffs import Change
    from agentlab.trials.commands import TrialCommand
    from agentlab.trials.inspection import Write
    from agentlab.trials.lifecycle import Continued
    from agentlab.trials.report import Comparison, RunCosts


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
    from agentlab.core.answers import Answer
    from agentlab.runner.foreground import case_to_run
    from agentlab.trials.lifecycle import mcp_config, prompt_for, start_trial
    from agentlab.web.addresses import running_server
    from agentlab.worlds.abilities import answer_shape, can_verify

    chosen = case_to_run(case, capture)
    lab = the_lab()
    started, briefing = start_trial(lab, chosen, seed)
    live = running_server(lab.settings)
    url, run = live or DEFAULT_URL, started.run
    shape = answer_shape(started.snapshot)
    answered = not (
        can_verify(started.snapshot)
        and (shape is None or set(shape.model_fields) == set(Answer.model_fields))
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
    from agentlab.trials.inspection import diff_trial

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


def verify(
    name: TrialName,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Print a failure's expected values too.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Run the independent check on a trial as it stands. The first pass seals its run.

    Example: agentlab trial verify latest
    """
    from agentlab.core.results import VERDICT_EXITS
    from agentlab.reports.narration import VERDICT_WORDS

    found = _run_command("reveal" if reveal else "verify", name)
    trial, run = found.trial_id[:8], found.run_id[:8]
    pinned = "" if found.revision is None else f" at revision {found.revision}"
    lines: list[Line] = [
        [status(found.verdict, VERDICT_WORDS[found.verdict] + pinned + "."), f" {found.reason}"]
    ]
    if not found.sealed:
        lines.append("The run stays open for more work.")
        step = f"trial verify {trial}"
    else:
        lines.append(f"Run {run} {'was sealed before' if found.repeated else 'is sealed'}.")
        verb = "report" if found.stage == found.stages else "next"
        step = f"trial {verb if found.verdict == 'pass' else 'reset'} {trial}"
    present(as_json, found, [*lines, f"Next: {command(step)}"])
    return VERDICT_EXITS.get(found.verdict, Exit.TAMPERED)


def begin_next_stage(
    name: TrialName,
    discard: Annotated[
        bool, typer.Option("--discard", help="Undo any change made since it was verified.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Begin the stage after a verified one, in the same world and with the same token.

    Example: agentlab trial next latest
    """
    from agentlab.trials.lifecycle import next_stage

    begun = next_stage(the_lab(), name, discard=discard)
    _announce(begun, "to paste into the same conversation", as_json)


def reset(name: TrialName, as_json: AsJson = False) -> None:
    """Put a trial back as it started, in a new run with the same token. Old runs are kept.

    Example: agentlab trial reset latest
    """
    _announce(_run_command("reset", name), "for a fresh conversation with the same token", as_json)


def clean(
    name: TrialName,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Even if its run is still open.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a trial that is not in use, with its runs and its token.

    Example: agentlab trial clean latest
    """
    gone = _run_command("abandon" if abandon else "clean", name)
    said = f"Deleted trial {gone.trial_id[:8]} and its {counted(len(gone.run_ids), 'run')}."
    present(as_json, gone, [said])


def _run_command(verb: "TrialCommand", name: str) -> Any:
    from agentlab.trials.commands import run_command
    from agentlab.web.addresses import running_server

    lab = the_lab()
    return run_command(lab, verb, name, running_server(lab.settings))


def _announce(begun: "Continued", purpose: str, as_json: bool) -> None:
    trial = begun.trial_id[:8]
    lines: list[Line] = [
        [(f"Trial {trial}", "bold"), f", run {begun.run_id[:8]}"],
        "",
        [(f"The task, {purpose}:", "bold")],
        *begun.task.splitlines(),
        "",
        f"Afterwards: {command(f'trial verify {trial}')}",
    ]
    present(as_json, {**begun.model_dump(), "prompt": begun.task}, lines)


def report(
    name: TrialName,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only this run of the trial.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Set it beside another run of the same case version."),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Show each run of a trial, with its tool calls, the bytes seen and its HTTP traffic.

    Example: agentlab trial report latest --compare 3f2a
    """
    from agentlab.trials.report import report_trial

    found = report_trial(the_lab(), name, run=run, against=compare)
    pair = found.comparison
    shown = [pair.run, pair.other] if pair else found.runs
    lines: list[Line] = [[(f"Trial {found.trial_id[:8]}", "bold"), f", {found.runs[0].case}"], ""]
    lines += columns([_standing(each, found.stages) for each in shown])
    lines += ["", *columns(list(_figures(shown, pair))), *_remarks(shown, pair)]
    present(as_json, found, lines)
    return Exit.TAMPERED if any(each.integrity.broken for each in shown) else Exit.OK


def _standing(run: "RunCosts", stages: int) -> list[str | Styled]:
    from agentlab.trials.report import stage_of, status_text

    who = run.agent.name + (" (rule-based)" if run.agent.kind == "rule-based" else "")
    word = "running" if run.status == "running" else run.verdict
    return [run.run_id[:8], stage_of(run, stages), who, status(word), status_text(run)]


def _figures(runs: list["RunCosts"], pair: "Comparison | None") -> Iterator[list[str | Styled]]:
    from agentlab.trials.report import SECTIONS, amount, figure_of

    differences = pair.differences if pair else None
    yield heading("", *(each.run_id[:8] for each in runs), *(["difference"] * bool(differences)))
    for section in SECTIONS:
        yield [(section.title, "bold"), *[""] * (len(runs) + bool(differences))]
        for key, label in section.rows.items():
            row: list[str | Styled] = [f"  {label}"]
            row += [amount(figure_of(each, section, key)) for each in runs]
            if differences:
                by_key = differences.get(section.key)
                row.append(amount(by_key[key], signed=True) if by_key else "")
            yield row


def _remarks(runs: list["RunCosts"], pair: "Comparison | None") -> Iterator[Line]:
    from agentlab.trials.report import notes_for

    yield from ["", *notes_for(runs)]
    if pair and pair.objection:
        yield pair.objection


app = command_group(
    "Be the agent yourself, or let a coding assistant be.", "agentlab trial start plain-rollback"
)

app.command()(start)
app.command()(inspect)
app.command()(promote)
app.command()(diff)
app.command()(verify)
app.command("next")(begin_next_stage)
app.command()(reset)
app.command()(report)
app.command()(clean)
