"""Every route, walked with a holdout's real IDs before and after its repair is decided."""

import json
import re

import pytest

from agentlab.repairs.history import load_repair
from agentlab.web.app import create_app
from tests.support import repairs
from tests.support.holdouts import found_in, holdout_of
from tests.support.workbench import workbench


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def ask(browser, method, path, body=None):
    """The status and the text, which of a stream is its first snapshot."""
    with browser.stream(method, path, json=body, follow_redirects=True) as response:
        if "event-stream" in response.headers["content-type"]:
            return 200, next((line for line in response.iter_lines() if line[:4] == "data"), "")
        return response.status_code, response.read().decode()


def reads(lab, repair, holdout):
    """Taken from the application, so that a route which is added later is walked too."""
    names = [holdout.run, holdout.run[:8], holdout.trial, holdout.job, holdout.experiment]
    names += [repair.id, repair.run_ids[0], repair.tries[-1].frozen.validation_id, "latest"]
    paths = {
        re.sub(r"{[^}]*}", name, path)
        for path, methods in create_app(lab).app.openapi()["paths"].items()
        for name in filter(None, names)
        if "get" in methods
    }
    for listing in ("/runs", "/api/runs", "/api/runs/stream"):
        queries = ["source=holdout-1", "source=case", "agent=oncall", "verdict=pass"]
        paths |= {f"{listing}?{query}" for query in [*queries, f"after={holdout.run}"]}
    for query in ("left={blind}", "left={seen}", "left={seen}&right={blind}"):
        paths.add("/side-by-side?" + query.format(blind=holdout.run, seen=repair.run_ids[0]))
    return sorted(paths)


def its_own(holdout):
    run, experiment = f"/runs/{holdout.run}", f"/experiments/{holdout.experiment}"
    return [
        *(form.format(path) for path in (run, experiment) for form in ("{}", "/api{}")),
        *(f"/api{path}/stream" for path in (run, experiment)),
        f"/api/jobs/{holdout.job}",
        f"/side-by-side?left={holdout.run}",
    ]


def writes(holdout):
    return [
        ("/api/repairs", {"runId": holdout.run}),
        ("/api/jobs", {"requestId": "1", "kind": "coverage", "runId": holdout.run}),
        ("/api/jobs", {"requestId": "2", "kind": "review", "runId": holdout.run}),
        (f"/api/jobs/{holdout.job}/cancel", {}),
        (f"/api/experiments/{holdout.experiment}/cancel", {}),
        (f"/api/experiments/{holdout.experiment}/resume", {}),
    ]


def walk(lab, browser, repair, holdout):
    found = {path: ask(browser, "GET", path) for path in reads(lab, repair, holdout)}
    assert [path for path, (status, _) in found.items() if status >= 500] == []
    assert [path for path, (_, text) in found.items() if found_in(text, holdout.private)] == []
    return found


def assert_blind(found, holdout):
    assert {found[path][0] for path in its_own(holdout)} == {403}
    leaks = {path: found_in(text, holdout.traces, asked=path) for path, (_, text) in found.items()}
    assert {path: each for path, each in leaks.items() if each} == {}
    assert "holdout-" not in found["/runs"][1]
    assert holdout.experiment not in found["/experiments"][1] + found["/api/experiments"][1]
    assert not any(f"/experiments/{holdout.experiment}" in text for _, text in found.values())


def test_no_route_shows_a_holdout_until_its_repair_is_decided(lab, sql, browser, held):
    holdout = holdout_of(sql, held)
    assert_blind(walk(lab, browser, held, holdout), holdout)
    assert {ask(browser, "POST", *write)[0] for write in writes(holdout)} == {403}

    repairs.sign(lab, held)

    found = walk(lab, browser, held, holdout)
    assert {found[path][0] for path in its_own(holdout)} == {200}
    assert f'href="/experiments/{holdout.experiment}"' in found[f"/repairs/{held.id}"][1]
    assert found_in(found["/api/runs"][1], holdout.traces)
    assert "holdout-" in found["/runs"][1]


def test_reopening_a_rejected_repair_makes_its_holdout_blind_again(lab, sql, browser, held):
    page = f"/runs/{holdout_of(sql, held).run}"

    repairs.moved(lab, held, "rejected")
    assert browser.get(page).status_code == 200
    repairs.moved(lab, held, "reopened")
    assert browser.get(page).status_code == 403


def test_a_holdout_that_is_running_shows_only_as_a_count(lab, sql, browser, held):
    repair = repairs.propose(lab, held, other=f"{repairs.GOOD}Be brief.\n")
    seen = []

    def look(admitted):
        now = load_repair(lab, repair.id)
        if admitted.id == now.tries[-1].frozen.holdout_id:
            holdout = holdout_of(sql, now)
            paths = ["/runs", "/api/runs/stream", "/repairs", f"/api/repairs/{now.id}/stream"]
            seen.extend(ask(browser, "GET", path)[1] for path in paths)
            assert not found_in("".join(seen), holdout.traces | holdout.private)
            assert {ask(browser, "POST", *write)[0] for write in writes(holdout)[3:]} == {403}
            assert browser.get(f"/runs/{holdout.run}").status_code == 403
        return admitted

    run_experiment = repairs.experiment_runner(lab)
    repairs.validate(
        lab, repair, run_experiment=lambda admit: run_experiment(lambda n: look(admit(n)))
    )

    assert "Active jobs" not in seen[0]
    standing = json.loads(seen[3].removeprefix("data: "))["fragments"]["standing"]
    assert "0 of 10 holdout runs judged" in standing
