"""`--json` prints one document, with at least the keys that scripts are promised."""

import pytest

from agentlab.cases.catalogue import load_case
from tests.support.runs import run

RUN = """
    id case captureId agent.name agent.kind agent.sha256 status verdict error answer
    evidence.checks.execution.status evidence.checks.answer.reason evidence.checks.toolTrace
    evidence.checks.retrieval evidence.checks.citations evidence.missingEvidenceIds outcome.status
    outcome.reason coverage.result coverage.facts reviews integrity.status usage.modelCalls
    usage.toolCalls usage.inputTokens usage.outputTokens usage.costUsd
"""
CASES = "cases.0.id cases.0.version cases.0.world cases.0.suites"


def holds(document, path):
    try:
        for key in path.split("."):
            document = document[int(key) if key.isdigit() else key]
    except (LookupError, TypeError):
        return False
    return True


def assert_reports(invoke, line, keys):
    arguments = line.replace("CAPTURE", load_case("daily-recovery").setup["capture"]).split()
    document, plain = invoke(*arguments, "--json"), invoke(*arguments)

    assert (document.code, plain.code) == (0, 0), line
    assert [path for path in keys.split() if not holds(document.json, path)] == [], line
    assert plain.stdout.strip()[0] != "{", line


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("run daily-recovery", RUN),
        ("run --capture CAPTURE", RUN),
        ("case list", CASES),
        ("case show no-logs", "id version world"),
        ("case check no-logs", f"ok cases.0.ok {CASES}"),
        ("agent list", "agents.0.name agents.0.kind"),
        ("capture list", "captures.0.captureId"),
        ("capture verify CAPTURE", "captureId ok"),
        ("capture read CAPTURE", "logs.0.id observations.0.id"),
        ("capture recover", "interrupted"),
        ("trial start --capture CAPTURE", "trialId runId token url mcpUrl prompt"),
        ("db start", "running"),
        ("db stop", "stopped"),
        ("db url", "url"),
        ("db migrate", "revision"),
        ("key show", "keyId publicKey"),
        ("doctor", "ok checks.0.name"),
    ],
    ids=lambda value: value if value.islower() and "." not in value else "",
)
def test_a_command_reports_to_scripts_and_to_people(cli, line, keys):
    assert_reports(cli, line, keys)


def test_commands_that_read_a_run_report_to_scripts_and_to_people(cli, lab, tmp_path):
    run(lab, "daily-recovery")
    (tmp_path / "lab.pub").write_text(cli("key", "show").stdout)

    for line, keys in {
        "show latest": f"{RUN} events.0.seq events.0.kind",
        "evaluate latest": RUN,
        "coverage latest": "result facts.0",
        "runs": "runs.0.id runs.0.status runs.0.verdict",
        "export latest --output run.json": "id output",
        "verify run.json": "integrity.status",
        "key trust lab.pub": "keyId",
    }.items():
        assert_reports(cli, line, keys)
