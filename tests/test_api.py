"""`agentlab.run` and `agentlab.compare`, and the manual's examples of them."""

import asyncio
import re
import runpy
import shutil
from pathlib import Path

import pytest

import agentlab as api
from agentlab.store.saved_run import load_run

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/refunds"


@pytest.fixture
def project(lab, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("AGENTLAB_HOME", str(lab.settings.home))
    monkeypatch.setenv("AGENTLAB_DATABASE_URL", lab.settings.database_url)


def test_the_example_tests_pass(project):
    found = runpy.run_path("test_refunds.py")
    first, second = [test for name, test in found.items() if name.startswith("test_")]

    first()
    second()


def test_the_manual_shows_the_files_that_are_tested():
    files = [path.read_text() for path in EXAMPLE.rglob("*") if path.suffix in (".py", ".toml")]
    manual = (ROOT / "docs/reference/extending.md").read_text().partition("## A world")[2]
    # The tests of worlds run the examples of these two sections.
    manual = re.sub(r"(?s)### (A plain reply|Tools in a `World`).*?\n(?=##)", "", manual)
    shown = re.findall(r"```(?:python|toml)\n(?!\[project|\[setup)(.*?)```", manual, re.DOTALL)

    assert len(shown) == 4
    assert [block for block in shown if not any(block in file for file in files)] == []


def test_an_agents_failure_is_a_sealed_result_even_inside_an_event_loop(project, lab):
    async def main():
        return api.run("lost-refund", agent="constant")

    result = asyncio.run(main())

    assert isinstance(result, api.RunReport)
    assert result.verdict == load_run(lab, result.id).verdict == "fail"


def test_a_harness_fault_is_raised_so_that_no_assertion_rests_on_it(project):
    shop = Path("scenarios/shop.py")
    shop.write_text(shop.read_text().replace("return self.orders", "return 1 / 0"))

    with pytest.raises(api.HarnessFault, match=r"shop\.py, line 23: ZeroDivisionError"):
        api.run("lost-refund", agent="careful")
    with pytest.raises(api.HarnessFault, match="experiment show"):
        api.compare("constant", "careful", cases="lost-refund", repeats=1)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: api.run("missing-confg"), "Did you mean missing-config"),
        (lambda: api.run("missing-config", agent=""), "`agent`"),
        (lambda: api.run("missing-config", agent=print), "by name or path"),
        (lambda: api.run("missing-config", max_cost=float("nan")), "`max_cost`"),
        (lambda: api.compare("hasty", "reference"), "either `suite` or `cases`"),
        (lambda: api.compare("hasty", "reference", suite="quick", repeats=0), "`repeats`"),
    ],
)
def test_bad_input_is_raised_before_a_database_starts(call, said, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTLAB_HOME", str(tmp_path / "home"))

    with pytest.raises(api.BadInput, match=said):
        call()
    assert not (tmp_path / "home").exists()


def test_every_public_name_is_there():
    assert [name for name in api.__all__ if not hasattr(api, name)] == []
