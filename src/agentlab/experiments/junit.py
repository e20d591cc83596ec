"""An analysis as JUnit XML: a test for the gate, and one for each candidate on each case.

Some cases drop by chance in every experiment, so one that regressed fails only when the gate does
or, with no gate, when the verdict is `worse`. A case with a new violation always fails, and any
other with an unjudged run is an error. For one agent alone, a case fails if any of its runs did.
"""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from agentlab.core.phrases import counted
from agentlab.experiments import wording
from agentlab.experiments.gate import Gate
from agentlab.experiments.results import Analysis, Attempt, CaseScore


def junit(analysis: Analysis, gate: Gate | None) -> bytes:
    root = Element("testsuites", name="agentlab")
    if gate is not None:
        test = add_test(SubElement(root, "testsuite", name="gate"), "gate", [gate.reason])
        if not gate.passed:
            mark_test(test, "failure", gate.reason)
    if len(analysis.agents) == 1:
        _add_lone_agent(root, analysis)
    for column in range(1, len(analysis.agents)):
        _add_candidate(root, analysis, column, gate)
    return with_counts(root)


def with_counts(root: Element) -> bytes:
    """Write out a report, with the number of tests, failures and errors on each suite."""
    for parent in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            parent.set(count, str(len(parent.findall(f".//{tag}"))))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _add_lone_agent(root: Element, analysis: Analysis) -> None:
    suite = add_suite(root, analysis.agents[0].name)
    for case in analysis.cases:
        [score] = case.agents
        harm = next((f"Violation of {v.rule}: {v.reason}" for v in score.broken_rules), None)
        _add_case(suite, case.case, [score], failed=score.passed < score.judged, harm=harm)


def _add_candidate(root: Element, analysis: Analysis, column: int, gate: Gate | None) -> None:
    comparison = analysis.comparisons[column - 1]
    suite = add_suite(root, f"{comparison.candidate} against {comparison.baseline}")
    headline = wording.headline(comparison)
    test = add_test(suite, "verdict", [headline, *wording.details(comparison)])
    # Some cases drop by chance in every experiment. They must not fail a build that passes.
    refused = comparison.verdict == "worse" if gate is None else not gate.passed
    if refused and comparison.verdict == "worse":
        mark_test(test, "failure", headline)
    # A gate that a violation alone refused says nothing against the other cases.
    by_violation = bool(comparison.new_violations) and comparison.verdict != "worse"
    blamed = set(comparison.regressions if refused and not by_violation else ())
    harms: dict[str, str] = {}
    for each in comparison.new_violations:
        harms.setdefault(each.case, f"New violation of {each.rule}: {each.reason}")
    for case in analysis.cases:
        scores = [case.agents[0], case.agents[column]]
        _add_case(suite, case.case, scores, failed=case.case in blamed, harm=harms.get(case.case))


def _add_case(
    suite: Element, case: str, scores: Sequence[CaseScore], *, failed: bool, harm: str | None
) -> None:
    summary = "; ".join(map(_count, scores))
    attempts = [attempt for score in scores for attempt in score.attempts]
    runs = [_run(a) for a in attempts if not a.passed and (a.run_id or a.reason)]
    runs += [
        f"{score.agent}: violation of {each.rule} in {counted(each.runs, 'run')}: {each.reason}"
        for score in scores
        for each in score.broken_rules
    ]
    unfired = [
        f"{a.agent}: run {a.run_id}: a planned fault never fired: {fault}"
        for a in attempts
        for fault in a.unfired_faults
    ]
    test = add_test(suite, case, [summary, *runs, *unfired])
    if seconds := [a.seconds for a in scores[-1].attempts if a.seconds is not None]:
        test.set("time", f"{sum(seconds):.3f}")
    if harm:
        mark_test(test, "failure", harm, [summary, *runs])
    elif not all(0 < score.judged == score.planned for score in scores):
        mark_test(test, "error", summary, runs)
    elif failed:
        mark_test(test, "failure", summary, runs)


def _run(attempt: Attempt) -> str:
    run = attempt.run_id and f"run {attempt.run_id}"
    return ": ".join(filter(None, [attempt.agent, run, attempt.verdict, attempt.reason]))


def _count(score: CaseScore) -> str:
    if not score.planned:
        return f"{score.agent} has no runs"
    unjudged = score.planned - score.judged
    rest = f", with {unjudged} unjudged" if unjudged else ""
    return f"{score.agent} passed {score.passed} of {score.judged}{rest}"


def add_suite(root: Element, name: str) -> Element:
    return SubElement(root, "testsuite", name=wording.printable(name))


def add_test(suite: Element, name: str, output: Iterable[str]) -> Element:
    test = SubElement(
        suite, "testcase", classname=suite.attrib["name"], name=wording.printable(name)
    )
    SubElement(test, "system-out").text = _lines(output)
    return test


def mark_test(test: Element, outcome: str, message: str, detail: Iterable[str] = ()) -> None:
    mark = Element(outcome, message=wording.printable(message))
    mark.text = _lines([message, *detail])
    test.insert(0, mark)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(wording.printable, lines))
