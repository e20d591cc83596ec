"""The board, a repair's page and data, its receipt, and capturing one from a run."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.core.canonical import sha256
from agentlab.core.results import Usage
from agentlab.repairs.candidates import add_candidates, open_repair
from agentlab.repairs.capture import move
from agentlab.repairs.history import load_repair, record
from agentlab.repairs.promotion import promote, roll_back
from agentlab.repairs.repair import Consulted, Evaluated, Moved, Proposed
from tests.support import repairs
from tests.support.runs import run
from tests.support.workbench import configured, rewrite_an_event, workbench

MARKUP = '<img src="x" onerror="alert(1)">'


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def words(browser, path):
    response = browser.get(path)
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def story(browser, repair):
    return words(browser, f"/repairs/{repair.id}")


def consulted(error):
    usage = Usage(**dict.fromkeys(Usage.model_fields) | {"tool_calls": 0})
    return Consulted(model="scripted", run_ids=[], input_sha256="0" * 64, usage=usage, error=error)


def capture(browser, run_id, **more):
    return browser.send_json("/api/repairs", json.dumps({"runId": run_id, **more}))


def test_a_held_repair_tells_its_story_with_the_verdict_first(browser, held):
    told = story(browser, held)

    in_order = [
        "Held for review good.md passed the gate",
        f"agentlab repair accept {held.id[:8]} --reviewer-key",
        held.captured.expected,
        "good.md by a person",
        "Answer at once. Read the logs before you answer.",
        "Rejected It did not beat the baseline",
        "up to 5% of the time",
        "baseline 0/1",
        "stay blind",
        "+100 points",
        "Gain across cases Met",
        "needed no sandbox",
        held.tries[0].frozen.manifest.digest[:12],
        "Seals verified",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), told), told
    assert f'href="/runs/{held.run_ids[0]}"' in browser.get(f"/repairs/{held.id}").text
    assert "Validating 1" in words(browser, "/repairs")
    assert browser.get("/repairs/latest").headers["location"] == f"/repairs/{held.id}"
    [listed] = browser.get("/api/repairs").json()["repairs"]
    assert listed.items() <= browser.get(f"/api/repairs/{held.id[:8]}").json().items()
    assert {each["name"]: each["verdict"] for each in listed["candidates"]} == {
        "idle.md": "rejected",
        "good.md": "hold_for_review",
    }


def test_the_page_follows_a_repair_to_its_rollback_and_its_receipt_verifies(
    lab, browser, held, agentlab
):
    receipt = f"/api/repairs/{held.id}/receipt"
    repairs.sign(lab, held)
    assert "Accepted The reviewer signed for good.md" in story(browser, held)
    assert browser.get(receipt).status_code == 404

    promote(lab, held.id)
    assert "Promoted Download receipt good.md replaced oncall.md" in story(browser, held)
    repairs.TARGET.write_text("Edited by hand.")
    assert "Drift: oncall.md has hash" in story(browser, held)
    repairs.TARGET.write_text(repairs.GOOD)

    roll_back(lab, held.id)
    told, download = story(browser, held), browser.get(receipt)
    name = download.headers["content-disposition"].split('"')[1]
    Path(name).write_bytes(download.content)
    assert "Rolled back Download receipt oncall.md was restored" in told
    assert f"agentlab verify {name}" in told
    assert agentlab("verify", name).code == 0
    with browser.events(f"/api/repairs/{held.id}/stream") as events:
        assert [name for name, _ in events] == ["snapshot", "settled"]


def test_evidence_that_is_out_of_date_is_not_offered_for_signing(lab, browser, held):
    repairs.TARGET.write_text("Edited by hand.")
    told = story(browser, held)
    assert "Out of date" in told
    assert re.findall(r"agentlab repair (\w+)", told) == ["validate"] * 2

    repairs.TARGET.write_text(repairs.BASELINE)
    repairs.sign(lab, held)
    Path("scenarios/holdout-1.toml").unlink()
    assert re.findall(r"agentlab repair (\w+)", story(browser, held)) == ["reject"] * 2


def test_tries_add_up_and_one_that_was_stopped_is_not_shown_as_running(lab, browser, held):
    repair = repairs.propose(lab, repairs.triaged(lab, key="another"), idle=repairs.IDLE)
    assert "Ready to validate 1 candidate" in story(browser, repair)
    repairs.validate(lab, repair)
    assert "No acceptable repair Every candidate was rejected" in story(browser, repair)

    def stop(_admit):
        assert "Validating Try 2 is running" in story(browser, repair)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        repairs.validate(lab, repair, run_experiment=stop)
    told = story(browser, repair)
    assert "Cut short Try 2 did not finish" in told
    assert "Over these 2, that chance is up to 10%" in told


def test_what_a_person_or_a_model_wrote_stays_text(lab, browser, held):
    repair = repairs.triaged(lab, key=MARKUP, summary=MARKUP, expected=MARKUP)
    opened = open_repair(lab, repair.id, "proposed")
    record(lab, repair.id, consulted(MARKUP))
    refused = Proposed(
        sha256="1" * 64,
        replaces_sha256="2" * 64,
        name=MARKUP,
        origin="model",
        model="scripted",
        rationale=MARKUP,
        refused="It holds a secret.",
    )
    stored = {"sha256": sha256(b"Unfit."), "replaces_sha256": sha256(opened.before)}
    unfit = refused.model_copy(update=stored | {"refused": "It is too short."})
    add_candidates(lab, opened, [(refused, None), (unfit, b"Unfit.")])
    repairs.propose(lab, repair, marked=MARKUP)
    move(lab, repair.id, Moved(kind="superseded", note=MARKUP, successor_id=held.id))

    page, told = browser.get(f"/repairs/{repair.id}").text, story(browser, repair)

    assert '<img src="x"' not in page + browser.get("/repairs").text
    assert f"{MARKUP} by scripted 111111111111 Rejected {MARKUP} It holds a secret." in told
    assert f"Answer at once. {MARKUP}" in told
    assert "too short. Change to oncall.md +1 \N{MINUS SIGN}2" in told
    assert "had an unknown cost, which is kept apart from the agent's" in told
    assert f'href="/repairs/{held.id}"' in page


def test_a_key_that_a_candidate_takes_out_is_not_shown(lab, browser, held):
    key = "sk-test-0123456789abcdef"
    repairs.TARGET.write_text(f"{repairs.BASELINE}Use {key}.\n")
    repair = repairs.propose(lab, repairs.triaged(lab, key="leak"), clean=repairs.GOOD)

    told = story(browser, repair)

    assert key not in told
    assert "Answer at once. [withheld: this line looks like it holds an sk- key]" in told


def test_an_error_is_told_without_its_folders(lab, browser, held):
    address = "http://127.0.0.1:1/v1/chat"
    said = f"{repairs.TARGET.resolve()} and '/tmp/copy-1/a.py' failed at {address}, in cases/a.toml"
    repair = repairs.triaged(lab, key="errors")
    record(lab, repair.id, consulted(said))
    tried = held.tries[0].evaluation
    record(lab, held.id, Evaluated(evaluation=tried.model_copy(update={"problem": said})))

    for path in (f"{prefix}/repairs/{r.id}" for prefix in ("", "/api") for r in (repair, held)):
        told = words(browser, path)
        assert f"oncall.md and 'a.py' failed at {address}, in cases/a.toml" in told
        assert not re.search(f"copy-1|{re.escape(str(Path.cwd()))}", told)


@pytest.mark.parametrize("kind", ["triaged", "frozen", "evaluated", "accepted", "swapping"])
def test_a_changed_history_raises_an_alert_and_offers_nothing(lab, sql, browser, held, kind):
    promote(lab, repairs.sign(lab, held).id)
    damage(sql, kind)

    page, told = browser.get(f"/repairs/{held.id}").text, story(browser, held)

    assert 'role="alert"' in page
    assert "Nothing on this page can be relied on. Tampered" in told
    assert "status good" not in page
    assert "agentlab " not in told
    assert browser.get(f"/api/repairs/{held.id}/receipt").status_code == 409
    assert "Tampered" in words(browser, "/repairs")


def test_one_that_cannot_be_read_is_still_on_the_board(sql, browser, held):
    damage(sql, "captured")

    assert f"Repair {held.id[:8]} was changed" in words(browser, "/repairs")
    assert browser.get(f"/repairs/{held.id}").status_code == 409


def test_a_full_column_counts_every_repair_and_leads_to_pages_of_them(
    lab, browser, held, monkeypatch
):
    monkeypatch.setattr("agentlab.web.repair.routes.IN_A_COLUMN", 1)
    monkeypatch.setattr("agentlab.web.repair.routes.ON_A_PAGE", 2)
    newest_first = [repairs.captured(lab, key=f"key-{n}").id for n in range(4)][::-1]

    def cards(page):
        return re.findall(r'<article id="repair-([^"]*)"', page)

    page = browser.get("/repairs").text
    assert cards(page) == [newest_first[0], held.id]
    assert "Captured 4" in words(browser, "/repairs")
    pages = []
    while onwards := re.search(r'href="([^"]*)">(Show all 4|Older)', page):
        page = browser.get(html.unescape(onwards[1])).text
        pages.append(cards(page))
    assert pages == [newest_first[:2], newest_first[2:]]
    assert "No repairs match" in words(browser, "/repairs?state=lost")
    assert browser.get("/repairs?state=captured&after=lost").status_code == 404


def test_a_changed_holdout_run_raises_the_alert_too(sql, browser, held):
    query = "SELECT run_id FROM attempts WHERE experiment_id = %s"
    [run_id] = sql.execute(query, [held.tries[0].frozen.holdout_id]).fetchone()
    rewrite_an_event(sql, run_id)

    told = story(browser, held)

    assert "Nothing on this page can be relied on. Tampered" in told
    assert "repair accept" not in told


def damage(sql, kind):
    with sql.transaction():
        sql.execute("SET LOCAL session_replication_role = replica")
        assert sql.execute(
            "UPDATE repair_entries SET payload = '' WHERE kind = %s", [kind]
        ).rowcount


def test_a_run_is_one_occurrence_however_often_it_is_captured(lab, browser, held):
    again = repairs.failed_run(lab).header.id
    assert "Capture a repair" in words(browser, f"/runs/{again}")

    with ThreadPoolExecutor(4) as pool:
        replies = [each.json() for each in pool.map(capture, [browser] * 4, [again] * 4)]

    assert {(each["id"], each["occurrences"]) for each in replies} == {(held.id, 2)}
    assert load_repair(lab, held.id).run_ids == [*held.run_ids, again]


def test_only_a_failure_of_an_agent_with_a_file_can_be_captured(lab, browser, held):
    passed, bundled = run(lab), run(lab, "stale-rollback", "hasty")
    assert (passed.verdict, bundled.verdict) == ("pass", "fail")
    Path("agents/oncall.toml").unlink()

    for run_id in (passed.header.id, bundled.header.id, held.run_ids[0]):
        refusal = capture(browser, run_id)
        assert refusal.status_code == 409
        assert str(Path.cwd()) not in refusal.text
        assert "Capture a repair" not in words(browser, f"/runs/{run_id}")
    assert len(browser.get("/api/repairs").json()["repairs"]) == 1


def test_capturing_is_guarded_like_any_other_write(lab, browser, held):
    run_id = repairs.failed_run(lab).header.id
    body, foreign = {"runId": run_id}, {"Origin": "http://elsewhere.example"}

    assert browser.post("/api/repairs", json=body, headers=foreign).status_code == 403
    assert browser.post("/api/repairs", data=body).status_code == 415
    assert capture(browser, run_id, target="agents/oncall.toml").status_code == 400
    assert browser.send_json("/api/repairs", "{").status_code == 400
    assert capture(browser, "\0").status_code == 404
    with workbench(configured(lab, local_execution=False)) as showing:
        assert capture(showing, run_id).status_code == 403
        assert "Capture a repair" not in words(showing, f"/runs/{run_id}")
    assert load_repair(lab, held.id).occurrences == 1
