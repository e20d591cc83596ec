"""`agentlab case`."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, group, the_lab
from agentlab.cli.terminal import Line, Styled, columns, command, heading, present, say, status
from agentlab.contracts.errors import Exit
from agentlab.contracts.phrases import counted

if TYPE_CHECKING:
    from agentlab.contracts.cases import Case

app = group("List, read and test cases.", "agentlab case list")


@app.command("list")
def list_cases(as_json: AsJson = False) -> None:
    """List the bundled cases and those in ./scenarios.

    Example: agentlab case list
    """
    from agentlab.cases.catalogue import all_cases

    cases = all_cases()
    rows = [[case.id, str(case.version), case.world, case.title] for case in cases]
    lines = columns([heading("CASE", "VERSION", "WORLD", "TITLE"), *rows])
    present(as_json, {"cases": [_summary(case) for case in cases]}, lines)


@app.command()
def show(name: Annotated[str, typer.Argument(metavar="CASE")], as_json: AsJson = False) -> None:
    """Show a case, with the expectation that agents never see.

    Example: agentlab case show missing-config
    """
    import json

    from agentlab.cases.catalogue import load_case

    case = load_case(name)
    rows = [
        ["Title", case.title],
        ["World", case.world],
        ["Task", case.task],
        ["Tools", ", ".join(case.tools)],
        ["Expects", json.dumps(case.expect) if case.expect else "What the world itself shows."],
        ["Controls", ", ".join(case.controls)],
    ]
    title: Line = [(case.id, "bold"), f", version {case.version}"]
    present(as_json, case, [title, *columns(rows), f"Next: {command(f'run {case.id}')}"])


@app.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    as_json: AsJson = False,
) -> int:
    """Test the checks: the reference must pass each case, and every wrong control must fail.

    Example: agentlab case check no-logs
    """
    from agentlab.cases.catalogue import all_cases, load_case
    from agentlab.cli.signals import stoppable
    from agentlab.runs.controls import check_cases

    cases = [load_case(name) for name in dict.fromkeys(names)] if names else all_cases()
    lab = the_lab()
    say(f"Running the reference and the wrong controls on {counted(len(cases), 'case')}")
    attempts, _ = stoppable(lambda stop: check_cases(lab, cases, stop))
    lines: list[Line] = []
    for case in cases:
        rows: list[list[str | Styled]] = [
            [_mark(each.ok), each.agent, each.verdict, each.reason] for each in attempts[case.id]
        ]
        lines += [[(case.id, "bold")], *columns(rows, indent="  ")]
    sound = {name: all(each.ok for each in tried) for name, tried in attempts.items()}
    ok = all(sound.values())
    lines += [
        "",
        [_mark(ok), f": {sum(sound.values())} of {len(sound)} cases judge as they should."],
    ]
    checked = [
        {**_summary(case), "ok": sound[case.id], "attempts": attempts[case.id]} for case in cases
    ]
    present(as_json, {"ok": ok, "cases": checked}, lines)
    verdicts = {each.verdict for tried in attempts.values() for each in tried}
    failure = Exit.FAIL if verdicts <= {"pass", "fail"} else Exit.HARNESS_FAULT
    return Exit.OK if ok else failure


def _summary(case: "Case") -> dict[str, object]:
    return case.model_dump(include={"id", "version", "world", "suites", "title"})


def _mark(ok: bool) -> Styled:
    return status("ok") if ok else status("fail", "WRONG")
