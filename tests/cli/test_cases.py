from pathlib import Path

import pytest

from agentlab.core.settings import bundled


def test_generated_cases_share_a_row_in_the_list_but_not_in_its_json(cli):
    text = cli("case", "list").stdout
    quick = cli("case", "list", "--suite", "quick", "--json").json["cases"]

    assert "lost-incident-{1,2,3}" in text
    assert "operator/holdout" in text
    assert "stale-rollback" in [case["id"] for case in quick]
    assert len(quick) == 8


def test_a_short_check_shows_every_attempt(cli):
    checked = cli("case", "check", "overtaken-2", "--seeds", "2")

    assert checked.code == 0
    assert checked.stdout.count("which was healthy") == 2


def test_a_long_check_shows_only_what_went_wrong(cli):
    lax = (bundled("scenarios") / "startup/missing-config.toml").read_text()
    lax = lax.replace("missing-config", "lax").replace("controls = [", 'controls = ["hasty", ')
    Path("scenarios").mkdir()
    Path("scenarios/lax.toml").write_text(lax)

    checked = cli("case", "check", "--suite", "startup")

    assert checked.code == 1
    assert [line.split()[:2] for line in checked.stdout.splitlines()[:3]] == [
        ["lax"],
        ["WRONG", "hasty"],
        [],
    ]
    assert "4 of 5 cases" in checked.stdout


@pytest.mark.parametrize(
    ("via", "cases"),
    [("mcp", ["missing-config", "lost-page-1", "daily-recovery"]), ("cli", ["no-logs"])],
)
def test_the_same_programs_and_checks_hold_over_another_way(cli, via, cases):
    checked = cli("case", "check", *cases, "--via", via, "--json").json

    assert {case["id"]: case["ok"] for case in checked["cases"]} == dict.fromkeys(cases, True)
