"""Runs on a user's own world and checks, and what later readers of them may execute."""

import asyncio
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import PERSON, find_agent
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.results import Ending
from agentlab.experiments.lifecycle import resume_experiment, start_experiment
from agentlab.experiments.plan import draft_plan
from agentlab.gateway.calls import Call
from agentlab.gateway.gateway import Gateway
from agentlab.runner.execute import enqueue_run
from agentlab.runner.lifecycle import finish_run, start_run
from agentlab.store.files import put_agent
from agentlab.store.records import new_id
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import start_trial
from agentlab.web.offline import run_html
from agentlab.worlds import registry
from agentlab.worlds.own import code
from tests.support.runs import perform

ROOT = Path(__file__).parents[3]
CASE = "lost-refund.toml"
ANSWER = {"diagnosis": "Paid.", "evidenceIds": [], "uncertainty": "", "conclusion": "done"}
LIST = Call("GET", "/list_orders", {})
REFUND = Call("POST", "/refund", {"order_id": "A-17", "cents": 4200})
WHOLE = """from agentlab.extend import Answer, Model, Snapshot, Tool, World, passed
class Empty(Model):
    pass
class Concluded(Answer):
    conclusion: str
class Shop(World):
    version = 1
    tool_names = ("list_orders",)
    def validate(self, case):
        pass
    def open(self, case, seed, settings, called_off=None):
        return Snapshot(case=case, seed=seed, task=case.task, state={}, expectation={})
    def tools(self, trial):
        return [Tool("list", "/list_orders", "read", "All", Empty, Empty, lambda _: Empty())]
    def answer_shape(self, snapshot):
        return Concluded
    def observe(self, trial):
        return {}
    def check(self, snapshot, trace, observed):
        return passed("Fine.")
"""


def by_hand(lab, *calls, **answer):
    """The run and its replies. A trial needs no agent's process, so it is quick."""
    started, _ = start_trial(lab, load_case("lost-refund"), 0)
    gateway = Gateway(lab)
    calls = [*calls, Call("POST", "/submit-answer", ANSWER | answer)]
    replies = [asyncio.run(gateway.call(started.token, call)) for call in calls]
    with lab.database.transaction() as connection:
        finish_run(connection, lab, started.run.id, Ending(status="completed"))
    return load_run(lab, started.run.id), replies


def test_a_refund_sent_again_after_its_response_was_lost_fails_both_checks(edit, cli, lab):
    edit("shop.py", "return self.orders", "print('listing'); return self.orders")

    ran = cli("run", "lost-refund", "--agent", "pays-again", "--json")

    assert ran.code == 1
    assert ran.json["reason"] == "Order A-17 was refunded 8400 cents, and was owed 4200."
    [extra] = cli("show", "latest", "--json").json["extraChecks"]
    assert (extra["name"], extra["version"]) == ("habits.py:looks_before_retrying", 1)
    assert extra["status"] == "fail"
    assert extra["reason"] in run_html(lab, ran.json["id"])


def test_a_refusal_reaches_the_agent_and_changes_nothing(edit, lab):
    edit("shop.py", "        if order is None:", "        self.orders.pop()\n        if not order:")

    _, [refused, malformed, listed, _] = by_hand(
        lab,
        Call("POST", "/refund", {"order_id": "B-1", "cents": 1}),
        Call("POST", "/refund", {"order_id": "A-17"}),
        LIST,
    )

    assert (refused.status, refused.body["error"]["message"]) == (404, "There is no order B-1.")
    assert malformed.status == 400
    assert len(listed.body["records"]) == 2


def test_a_wrong_conclusion_fails_though_the_state_is_right(edit, lab):
    saved, _ = by_hand(lab, LIST, REFUND, conclusion="not_done")

    assert (saved.verdict, saved.result.judgement.extra_checks[0].status) == ("fail", "pass")


def test_an_extra_check_can_fail_a_run_whose_outcome_passed(edit, lab):
    saved, _ = by_hand(lab, LIST, REFUND, Call("POST", "/refund", REFUND.input | {"cents": 0}))

    assert (saved.verdict, saved.result.judgement.outcome.status) == ("fail", "pass")


def test_the_seed_varies_the_start_and_another_actor_can_move(edit, lab):
    more = """    def start(self, random):
        self.orders[1].cents = random.randrange(10**9)

    @move
    def colleague_refunds(self):
        self.orders[0].refunded_cents += 4200
        return "A colleague refunded A-17."

    @read
"""
    edit("shop.py", "    @read\n", more)
    edit("shop.py", "read, write", "move, read, write")
    edit(
        CASE, '"lost_response"', '"stale_observation"\nmove = "colleague_refunds"\nwhen = "before"'
    )
    case = load_case("lost-refund")

    first, again, other = (registry.open_case(case, n, lab.settings).state for n in (1, 1, 2))

    assert first == again != other
    assert "8400" in by_hand(lab, LIST, REFUND)[0].result.judgement.reason


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("shop.py", "return self.orders", "return {}['x']", "shop.py, line 23: KeyError: 'x'"),
        ("shop.py", "return self.orders", "return object()", "shop.py, line 20: "),
        ("shop.py", "@write", "@read", None),
        ("shop.py", "return order\n", "self.orders.append(1)\n", "shop.py, line 25: "),
        ("shop.py", 'passed("Every', 'bool("Every', "line 34: check returned bool"),
        ("habits.py", 'passed("No', 'exit("No', "habits.py, line 13: SystemExit"),
        ("habits.py", "return passed", "passed", "line 8: looks_before_retrying returned None"),
    ],
)
def test_a_mistake_in_a_run_is_a_harness_fault_that_says_where(edit, lab, file, old, new, said):
    edit(file, old, new)
    refund = REFUND if said else Call("GET", REFUND.route, REFUND.input)

    saved, _ = by_hand(lab, LIST, refund)

    assert saved.verdict == "harness_fault"
    assert (said or "line 25: refund changed the state") in saved.result.judgement.reason


def test_a_job_runs_the_code_that_was_admitted_and_the_next_sees_an_edit(edit, lab):
    def admit_then_edit(worker):
        case, agent = load_case("lost-refund"), find_agent("careful")
        job = enqueue_run(lab, case, agent, worker=worker)
        edit("habits.py", 'passed("No', 'failed("No')
        forget_loaded_code()
        return job

    perform(lab, admit_then_edit)

    assert load_run(lab, "latest").verdict == "pass"
    assert by_hand(lab, LIST, REFUND)[0].verdict == "fail"


def forget_loaded_code():
    """As in another process."""
    code._MODULES.clear()
    registry._installed_world.cache_clear()


def test_grading_again_takes_todays_file_and_leaves_the_sealed_verdict(edit, cli, lab):
    by_hand(lab, LIST, REFUND)
    edit("habits.py", 'passed("No', 'failed("No')

    graded = cli("evaluate", "latest", "--current", "--json").json

    assert (graded["verdict"], graded["regrade"]["verdict"]) == ("pass", "fail")
    assert "check habits.py:looks_before_retrying: pass -> fail" in graded["changed"]


@pytest.mark.parametrize(
    ("case", "recheck"), [("lost-refund", "not_run"), ("mine", "partly_reproduced")]
)
def test_code_in_an_export_is_never_run(edit, cli, lab, case, recheck):
    for file in ("shop.py", "habits.py"):
        edit(file, "from agentlab", "open('ran', 'w').close()\nfrom agentlab")
    bundled = next(ROOT.glob("scenarios/**/missing-config.toml")).read_text()
    checks = 'id = "mine"\nchecks = ["habits.py:looks_before_retrying"]'
    Path("scenarios/mine.toml").write_text(bundled.replace('id = "missing-config"', checks))
    made = cli("run", case, "--agent", "constant", "--json").json
    cli("export", made["id"], "--output", "bundle.json")
    shutil.rmtree("scenarios")
    Path("ran").unlink()
    forget_loaded_code()

    verified = cli("verify", "bundle.json", "--json")

    assert (verified.code, verified.json["integrity"]["status"]) == (0, "verified")
    assert {run["recheck"]["status"] for run in verified.json["runs"]} == {recheck}
    assert cli("import", "bundle.json").code == 0
    assert cli("show", "latest", "--html", "run.html").code == 0
    assert "never from a saved run" in cli("evaluate", "latest", "--current").stderr
    assert not Path("ran").exists()


def test_an_experiment_that_was_not_admitted_here_is_not_resumed(edit, lab, sql):
    edit("shop.py", "from agentlab", "open('ran', 'w').close()\nfrom agentlab")
    draft = draft_plan([("", find_agent("constant"))], [load_case("lost-refund")], source="")
    admitted = start_experiment(lab, draft)
    sql.execute("DELETE FROM jobs")  # An import brings a plan and its cases, and no job.
    Path("ran").unlink()
    forget_loaded_code()

    with pytest.raises(BadInput, match="imported"):
        resume_experiment(lab, admitted.id)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("mistake", "verdict", "said"),
    [
        ({}, "pass", "Fine."),
        ({"Tool(": "Tool(*range(9), "}, "harness_fault", "shop.py, line 14: TypeError"),
        ({"_: Empty()": "_: {}"}, "harness_fault", "line 14: <lambda> returned dict"),
        ({"return {}": "return {1: set()}"}, "harness_fault", "shop.py, line 17: TypeError"),
    ],
)
def test_a_world_may_implement_the_whole_interface(edit, lab, mistake, verdict, said):
    edit(CASE, ', "refund"]', "]")
    edit(CASE, 'tool = "refund"\ncall = 1', 'tool = "list_orders"\ncall = 9')
    Path("scenarios/shop.py").write_text(WHOLE)
    for old, new in mistake.items():
        edit("shop.py", old, new)
    snapshot = registry.open_case(load_case("lost-refund"), 0, lab.settings)
    gateway = Gateway(lab)
    with lab.database.transaction() as connection:
        put_agent(connection, PERSON)
        started = start_run(connection, new_id(), snapshot, PERSON.ref)

    with suppress(HarnessFault):
        asyncio.run(gateway.call(started.token, LIST))
        asyncio.run(gateway.call(started.token, Call("POST", "/submit-answer", ANSWER)))
    with lab.database.transaction() as connection:
        finish_run(connection, lab, started.run.id, Ending(status="completed"))

    judgement = load_run(lab, started.run.id).result.judgement
    assert judgement.verdict == verdict
    assert said in judgement.reason


def test_a_world_and_a_check_load_from_a_packages_entry_points(edit, cli, lab, monkeypatch):
    manual = (ROOT / "docs/reference/extending.md").read_text()
    declared = re.findall(r'entry-points."(.*)"\]\n(.*) = "(.*)"', manual)
    metadata = Path("site/acme_lab-1.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: acme-lab\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "".join("[{}]\n{} = {}\n".format(*each) for each in declared)
    )
    shutil.copytree("scenarios", "site/acme_lab")
    edit(CASE, "shop.py:Shop", "shop")
    edit(CASE, "habits.py:looks_before_retrying", "looks-before-retrying")

    with monkeypatch.context() as installed:
        installed.syspath_prepend(Path("site").resolve())
        saved, _ = by_hand(lab, LIST, REFUND)
        cli("export", "latest", "--output", "run.json")
        with_it = cli("verify", "run.json", "--json").json["runs"][0]["recheck"]
        unfinished, _ = start_trial(lab, load_case("lost-refund"), 0)
    forget_loaded_code()
    without = cli("verify", "run.json")
    with lab.database.transaction() as connection:
        finish_run(connection, lab, unfinished.run.id, Ending(status="completed"))

    assert (saved.verdict, with_it["status"]) == ("pass", "reproduced")
    assert without.code == 0
    assert "its world, shop, is not here" in without.stdout
    assert load_run(lab, unfinished.run.id).verdict == "harness_fault"
