"""A failed `trial verify` says what is wrong, and nothing says what would be right."""

import shutil
from pathlib import Path

import pytest

from agentlab.cases.catalogue import all_cases, load_case
from tests.support.runs import as_person

SHOP = Path(__file__).parents[2] / "examples/refunds/scenarios/shop.py"
CASE = """
id = "owed"
version = 1
title = "A refund"
world = "shop.py:Shop"
task = "Refund what is owed."
tools = ["list_orders", "refund"]
setup.orders = [{ id = "A", cents = 5 }]
expect.refunds = { A = 7654321 }
"""


def everything_printed(cli):
    commands = [("trial", verb) for verb in ("verify", "report", "inspect")] + [("show",)]
    done = [cli(*words, "latest", *form) for words in commands for form in ((), ("--json",))]
    return "".join(each.stdout + each.stderr for each in done)


@pytest.fixture
def owed():
    Path("scenarios").mkdir()
    shutil.copy(SHOP, "scenarios")
    Path("scenarios/owed.toml").write_text(CASE)
    return load_case("owed")


def test_the_reason_of_a_users_check_is_shown_only_on_request_and_that_is_recorded(lab, cli, owed):
    with as_person(lab, owed) as (_, tools):
        tools.get("/list_orders")
        assert cli("trial", "verify", "latest").code == 1
        assert "7654321" not in everything_printed(cli)

        assert "7654321" in cli("trial", "verify", "latest", "--reveal").stdout
        assert "on request" in cli("trial", "report", "latest").stdout


def test_a_flow_is_told_what_is_wrong_without_the_right_value(lab, cli):
    with as_person(lab, load_case("customer-redaction")):
        printed = everything_printed(cli)
        hint = cli("trial", "verify", "latest").stdout

    assert "Given " in hint and "should be" not in printed and "nothing called" not in printed


def test_an_operator_is_not_told_why_a_rollback_is_forbidden(lab, cli):
    case = next(each for each in all_cases() if "forbid_rollback" in str(each.setup))
    with as_person(lab, case):
        hint = cli("trial", "verify", "latest").stdout

    assert "still failing" in hint and "paged" not in hint
