"""The commands that end a person's run, or begin another."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentlab.cli.options import AsJson, the_lab
from agentlab.cli.terminal import Line, command, present, status
from agentlab.cli.trials.working import TrialName
from agentlab.contracts.errors import Exit
from agentlab.contracts.phrases import counted

if TYPE_CHECKING:
    from agentlab.trials.continuing import Continued
    from agentlab.trials.orders import Order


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
    from agentlab.contracts.results import VERDICT_EXITS
    from agentlab.runs.narration import VERDICT_WORDS

    found = _ordered("reveal" if reveal else "verify", name)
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


def go_on(
    name: TrialName,
    discard: Annotated[
        bool, typer.Option("--discard", help="Undo any change made since it was verified.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Begin the stage after a verified one, in the same world and with the same token.

    Example: agentlab trial next latest
    """
    from agentlab.trials.continuing import next_stage

    begun = next_stage(the_lab(), name, discard=discard)
    _announce(begun, "to paste into the same conversation", as_json)


def reset(name: TrialName, as_json: AsJson = False) -> None:
    """Put a trial back as it started, in a new run with the same token. Old runs are kept.

    Example: agentlab trial reset latest
    """
    _announce(_ordered("reset", name), "for a fresh conversation with the same token", as_json)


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
    gone = _ordered("abandon" if abandon else "clean", name)
    said = f"Deleted trial {gone.trial_id[:8]} and its {counted(len(gone.run_ids), 'run')}."
    present(as_json, gone, [said])


def _ordered(order: "Order", name: str) -> Any:
    from agentlab.trials.orders import carry_out
    from agentlab.web.addresses import running_server

    lab = the_lab()
    return carry_out(lab, order, name, running_server(lab.settings))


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
