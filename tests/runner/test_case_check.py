import asyncio
import json
import re
import sys

import pytest

from agentlab.cases.catalogue import all_cases, load_case
from agentlab.cli.cases import check
from agentlab.core.errors import BadInput, LabError
from agentlab.runner.case_check import check_cases
from agentlab.store.saved_run import load_run


def with_controls(*names):
    return load_case("missing-config").model_copy(update={"controls": names})


# Live cases take minutes. The browser's, and the larger suites whole, have tests of their own.
@pytest.mark.parametrize(
    ("suite", "size"),
    [("startup", 4), ("quick", 8), ("outages", 17), ("flows", 8), ("analyst", 4)],
)
def test_the_reference_passes_and_every_wrong_control_fails_on_every_case(agentlab, suite, size):
    names = {case.id for case in all_cases() if suite in case.suites}

    checked = agentlab("case", "check", *names, "--json")

    assert checked.code == 0
    assert {case["id"] for case in checked.json["cases"] if case["ok"]} == names
    assert len(names) == size
    assert agentlab("runs", "--json").json["runs"] == []


def test_each_seed_is_tried_and_progress_reaches_the_total(lab):
    told = []

    checked = asyncio.run(
        check_cases(
            lab,
            [with_controls("blind")],
            asyncio.Event(),
            seeds=2,
            progress=lambda *n: told.append(n),
        )
    )

    tried = [(each.seed, each.agent, each.ok) for each in checked["missing-config"]]
    assert tried == [(seed, agent, True) for seed in (0, 1) for agent in ("reference", "blind")]
    assert told[-1] == (4, 4)


def test_a_control_that_passes_is_reported_and_its_run_is_kept(lab, sql):
    checked = asyncio.run(check_cases(lab, [with_controls("constant", "blind")], asyncio.Event()))

    (wrong,) = [attempt for attempt in checked["missing-config"] if not attempt.ok]
    assert (wrong.agent, load_run(lab, wrong.run_id).verdict) == ("constant", "pass")
    assert sql.execute("SELECT id FROM runs").fetchall() == [(wrong.run_id,)]


@pytest.mark.parametrize("controls", [(), ("reference",), ("blind", "unheard-of")])
def test_a_case_must_list_real_wrong_controls(lab, controls):
    with pytest.raises(BadInput, match="Set `controls` to"):
        asyncio.run(check_cases(lab, [with_controls(*controls)], asyncio.Event()))


def test_a_cancelled_check_blames_no_case_and_leaves_nothing(lab, sql):
    async def main():
        stop = asyncio.Event()
        checking = asyncio.create_task(check_cases(lab, [with_controls("blind")], stop))
        await asyncio.sleep(0)
        stop.set()
        await checking

    with pytest.raises(LabError, match="Cancelled"):
        asyncio.run(main())

    assert sql.execute("SELECT id FROM runs UNION SELECT id FROM jobs").fetchall() == []


@pytest.mark.parametrize(
    ("lack", "told"), [("extra", "pip install '.[analyst]'"), ("sandbox", "needs a sandbox")]
)
def test_checking_every_case_names_those_beyond_this_machine_and_checks_the_rest(
    lab, monkeypatch, request, capsys, lack, told
):
    if lack == "extra":
        monkeypatch.setitem(sys.modules, "vl_convert", None)
    else:
        request.getfixturevalue("no_sandbox")
    cases = [with_controls("blind"), load_case("missing-cost")]
    monkeypatch.setattr("agentlab.cases.catalogue.all_cases", lambda: cases)
    monkeypatch.setattr("agentlab.cli.cases.the_lab", lambda: lab)

    assert check(as_json=True) == 0

    printed = json.loads(capsys.readouterr().out)
    assert [case["id"] for case in printed["cases"]] == ["missing-config"]
    assert [(c["id"], told in c["message"]) for c in printed["notChecked"]] == [
        ("missing-cost", True)
    ]
    with pytest.raises(BadInput, match=re.escape(told)):
        check(["missing-cost"])
