"""`agentlab case`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentlab.cli.options import AsJson, command_group, not_blank, the_lab
from agentlab.core.errors import Exit
from agentlab.core.phrases import counted
from agentlab.terminal.output import Line, Styled, columns, command, heading, present, say, status

if TYPE_CHECKING:
    from agentlab.core.cases import Case
    from agentlab.runner.case_check import Attempt

app = command_group("Write, list, read and test cases.", "agentlab case list")

_MAX_SHOWN_IN_FULL = 30

SuiteOption = Annotated[
    str | None,
    typer.Option("--suite", metavar="S", callback=not_blank, help="A suite, or SUITE/SPLIT."),
]


@app.command("list")
def list_cases(suite: SuiteOption = None, as_json: AsJson = False) -> None:
    """List the bundled cases and those in ./scenarios, and the suites that they make up.

    Example: agentlab case list --suite quick
    """
    from agentlab.cases.suites import suite_sizes

    cases, sizes = _chosen([], suite), suite_sizes()
    families: dict[str, list[Case]] = {}
    for case in cases:
        stem = case.id.rpartition("-")[0]
        generated = stem == case.template and not case.is_row
        family = stem + "-" if generated else case.id if suite else case.file_id
        families.setdefault(family, []).append(case)
    rows = map(_family_row, families.values())
    lines = columns([heading("CASE", "VERSION", "WORLD", "TITLE"), *rows])
    if suite is None:
        counts = [[name, str(size)] for name, size in sizes.items()]
        lines += ["", *columns([heading("SUITE", "CASES"), *counts])]
    present(as_json, {"cases": [_summary(case) for case in cases], "suites": sizes}, lines)


@app.command()
def show(name: Annotated[str, typer.Argument(metavar="CASE")], as_json: AsJson = False) -> None:
    """Show a case, with the expectation that agents never see.

    Example: agentlab case show missing-config
    """
    import json

    from agentlab.cases.catalogue import cases_named

    def shown(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    case, *other_rows = cases_named([name])
    if other_rows:
        say(f"{case.file_id} has {counted(len(other_rows) + 1, 'task')}. This is the first.")
    rows = [
        ["Title", case.title],
        ["World", case.world],
        *(["Extra check", name] for name in case.checks),
        ["Suites", ", ".join(case.suites) or "None."],
        *(["" if n else "Task", line] for n, line in enumerate(case.task.splitlines())),
        *([["Row", shown(case.row)]] if case.is_row else []),
        ["Tools", ", ".join(case.tools) or "None."],
        *(["Fault", shown(plan)] for plan in case.faults),
        ["Expects", shown(case.expect) if case.expect else "What the world itself shows."],
        ["Reference", case.reference],
        ["Controls", ", ".join(case.controls) or "None."],
    ]
    title: Line = [(case.id, "bold"), f", version {case.version}"]
    present(as_json, case, [title, *columns(rows), f"Next: {command(_first_try(case))}"])


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    capture: Annotated[
        str | None,
        typer.Option(metavar="ID", callback=not_blank, help="Default: a worked example."),
    ] = None,
    copy_large: Annotated[
        bool, typer.Option("--copy-large", help="Copy the capture even if it is over 50 MB.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a case into ./scenarios, with its capture beside it, ready to commit.

    Example: agentlab case new checkout-outage --capture 20260102T030405Z-a1b2c3
    """
    from rich.filesize import decimal

    from agentlab.cases.from_capture import write_case
    from agentlab.core.settings import load_settings

    made = write_case(name, capture, load_settings(), copy_large=copy_large)
    path, written, size = made.path, made.written, decimal(made.capture_bytes)
    lines: list[Line] = [
        f"Wrote {each}" + ("" if each == path else f" ({size})") for each in written
    ]
    if made.capture_left_out:
        lines += [
            f"The capture is {size}, which is large for a repository, so it was not copied and the "
            "case runs only in this lab. To share the case, import a shorter period, or run:",
            f"  {command(f'case new {name} --capture {capture} --copy-large')}",
        ]
    if capture:
        lines.append(f"Replace each FILL IN in {path}: the conclusions, the right one, the facts.")
    lines.append(f"Next: {command(f'case check {name}')}")
    document = {"id": name, "path": str(path), "captureId": capture}
    sizes = {"captureBytes": made.capture_bytes, "captureLeftOut": made.capture_left_out}
    present(as_json, {**document, **sizes, "files": list(map(str, written))}, lines)


@app.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    suite: SuiteOption = None,
    seeds: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How many seeds to try, from 0.")
    ] = 1,
    via: Annotated[
        Literal["http", "cli", "mcp"],
        typer.Option(help="How the bundled programs reach the tools."),
    ] = "http",
    as_json: AsJson = False,
) -> int:
    """Test the checks: the reference must pass each case, and every wrong control must fail.

    Example: agentlab case check --suite quick --seeds 3
    """
    from agentlab.cli.signals import stoppable
    from agentlab.runner.case_check import check_cases, missing_requirements

    def progress(done: int, total: int) -> None:
        if done < total:
            say(f"{done:,} of {total:,} runs")

    cases, lab = _chosen(names or [], suite), the_lab()
    lacking = {} if names or suite else missing_requirements(cases, lab.settings)
    cases = [case for case in cases if case.id not in lacking]
    scope = f"{counted(len(cases), 'case')}, {counted(seeds, 'seed')} each"
    say(f"Running the reference and the wrong controls on {scope}")
    attempts, _ = stoppable(
        lambda stop: check_cases(lab, cases, stop, seeds=seeds, via=via, progress=progress)
    )
    sound = {name: all(each.ok for each in tried) for name, tried in attempts.items()}
    ok, every = all(sound.values()), [each for tried in attempts.values() for each in tried]
    lines: list[Line] = []
    for name, tried in attempts.items():
        shown = [each for each in tried if not each.ok or len(every) <= _MAX_SHOWN_IN_FULL]
        if shown:
            lines += [[(name, "bold")], *columns(list(map(_attempt_row, shown)), indent="  "), ""]
    for reason in dict.fromkeys(map(str, lacking.values())):
        left = ", ".join(name for name, error in lacking.items() if str(error) == reason)
        lines += [f"Not checked: {left}. {reason}", ""]
    judged = f"{sum(sound.values())} of {len(sound)} cases judge as they should"
    lines.append([_mark(ok), f": {judged}, over {counted(len(every), 'run')}."])
    if kept := next((each.run_id for each in every if each.run_id), None):
        lines.append(f"Next: {command(f'show {kept[:8]}')}")
    elif ok and len(cases) == 1:
        lines.append(f"Next: {command(_first_try(cases[0]))}")
    checked = [
        {**_summary(case), "ok": sound[case.id], "attempts": attempts[case.id]} for case in cases
    ]
    unchecked = [{"id": name, "code": e.code, "message": str(e)} for name, e in lacking.items()]
    present(as_json, {"ok": ok, "cases": checked, "notChecked": unchecked}, lines)
    if ok:
        return Exit.OK
    return Exit.FAIL if {each.verdict for each in every} <= {"pass", "fail"} else Exit.HARNESS_FAULT


def _chosen(names: list[str], suite: str | None) -> list["Case"]:
    """Load the named cases and the suite's, each once. With neither, load all."""
    from agentlab.cases.catalogue import all_cases, cases_named
    from agentlab.cases.suites import load_suite

    if not names and suite is None:
        return all_cases()
    cases = [*cases_named(names), *(load_suite(suite) if suite else ())]
    return list({case.id: case for case in cases}.values())


def _first_try(case: "Case") -> str:
    from agentlab.core.worlds import HasReference
    from agentlab.worlds.registry import world_of

    name = shlex.quote(case.id)
    if case.reference != "reference":
        return f"run {name} --agent {shlex.quote(case.reference)}"
    if case.world == "app":
        return f"run {name} --agent NAME"
    world = world_of(case)
    if not isinstance(world, HasReference):
        return f"trial start {name}"
    return f"run {name}{'' if world.is_solvable(case) else ' --model PROVIDER:MODEL'}"


def _summary(case: "Case") -> dict[str, object]:
    return case.model_dump(include={"id", "version", "world", "suites", "title", "template"})


def _family_row(family: list["Case"]) -> list[str]:
    """Build one row for a file's tasks, or for a template's cases, as in `lost-page-{1,3}`."""
    first, *others = family
    if not others:
        name = first.id
    elif first.is_row:
        name = f"{first.file_id}/* ({counted(len(family), 'task')})"
    else:
        name = f"{first.template}-{{{','.join(case.id.rpartition('-')[2] for case in family)}}}"
    return [name, str(first.version), first.world, first.title]


def _attempt_row(attempt: "Attempt") -> list[str | Styled]:
    seed = f"seed {attempt.seed}"
    return [_mark(attempt.ok), attempt.agent, seed, attempt.verdict, attempt.reason]


def _mark(ok: bool) -> Styled:
    return status("ok") if ok else status("fail", "WRONG")
