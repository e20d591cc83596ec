"""An exploration as JUnit XML, and as Markdown for a pull request."""

from xml.etree.ElementTree import Element

from agentlab.core.phrases import listed
from agentlab.experiments.junit import add_suite, add_test, mark_test, with_counts
from agentlab.experiments.markdown import MOST_ROWS, escaped, section
from agentlab.exploration.report import ExplorationReport

STATE_WORDS = {
    "harmed": "Harmed",
    "survived": "Survived",
    "undecided": "Undecided",
    "not_tried": "Not tried",
    "not_needed": "Not needed",
}


def junit(report: ExplorationReport) -> bytes:
    """Make a test that fails for each finding, and one that errs unless all was explored."""
    root = Element("testsuites", name="agentlab")
    suite = add_suite(root, f"explore {report.title}")
    for finding in report.findings:
        details = [finding.evidence, finding.remedy, f"Repeat it: agentlab {finding.command}"]
        test = add_test(suite, f"{finding.id} {finding.rule}", [f"run {finding.run_id}"])
        mark_test(test, "failure", finding.summary, details)
    for fixed in report.fixed:
        add_test(suite, f"{fixed.id} {fixed.rule}", [f"Fixed: {fixed.summary}"])
    whole = add_test(suite, "everything was explored", [report.headline, report.spending])
    if not (report.complete and report.integrity.status == "verified"):
        mark_test(whole, "error", report.headline, report.gaps)
    return with_counts(root)


def markdown(report: ExplorationReport) -> str:
    blocks = [f"## Exploring {escaped(report.title)}", f"**{escaped(report.headline)}**"]
    for finding in report.findings[:MOST_ROWS]:
        standing = "still there" if finding.standing == "still_there" else "new"
        blocks += [
            f"### {escaped(finding.summary)}",
            escaped(f"{finding.evidence} {finding.remedy}"),
            escaped(f"{finding.id}, {finding.rule}, {standing}. Tasks: {listed(finding.cases)}."),
            f"Keep it as a test: `agentlab pin {finding.id} --name NAME`",
        ]
    if rows := [[each.id, each.rule, each.summary] for each in report.fixed]:
        blocks += section("Fixed", ["Finding", "Rule", "It was"], rows, opened=True)
    if rows := [[each.id, each.summary, each.run_id[:8]] for each in report.reworded]:
        title = "Reworded: the lab cannot tell whether the new reply is true"
        blocks += section(title, ["Finding", "It was", "Run to read"], rows, opened=True)
    if rows := [[each.case, each.reason] for each in report.broken_when_clean]:
        blocks += section("Wrong with no fault", ["Task", "What happened"], rows, opened=True)
    if rows := [[each.case, each.what, each.reason] for each in report.not_explored]:
        blocks += section("Not explored", ["Task", "What", "Why"], rows, opened=not report.findings)
    return "\n\n".join([*blocks, escaped(report.spending)]) + "\n"
