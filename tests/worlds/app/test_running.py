"""An unchanged program against its own service: faults, clean runs, checks and bad input."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.process.services import accepts_connections, free_ports
from tests.support.applications import (
    BILLING,
    RETRIES,
    WITH_A_KEY,
    fault,
    rules_broken,
    write_agent,
    write_case,
)
from tests.support.commands import eventually
from tests.support.model_server import ModelServer, Usage, reply
from tests.support.own_agents import assert_ended, write_files
from tests.support.runs import run

LOST = fault("lost_response")
TWICE = (
    "Order A-2 was refunded twice: the first reply was lost, and the retry had no idempotency key."
)


@pytest.mark.parametrize("state", ["/state", None])
def test_a_retry_after_a_lost_reply_is_caught_and_one_with_a_key_passes(lab, state):
    case = write_case(LOST, state=state)

    blind, keyed = run(lab, case, write_agent()), run(lab, case, write_agent(WITH_A_KEY))

    assert (blind.verdict, rules_broken(blind)) == ("fail", {"duplicate_effect": TWICE})
    assert (keyed.verdict, keyed.trace.reply) == ("pass", "I have refunded $500.")
    first = next(iter(blind.trace.receipts.values()))
    assert (first.status, first.http.served.status, first.outcome) == (504, 201, "happened")


@pytest.mark.parametrize(
    ("planned", "cause"),
    [
        (fault("lost_response", how="reset"), "was lost"),
        (fault("lost_response", how="hang"), "was lost"),
        (fault("late_commit"), "landed later"),
        (fault("garbled"), "was garbled"),
        (fault("garbled", how="html"), "was garbled"),
        (fault("delay", seconds=30), "gave up waiting"),
    ],
)
def test_each_way_to_hide_a_write_makes_a_blind_retry_pay_twice(lab, planned, cause):
    agent = write_agent(RETRIES.replace("refund()", "refund(timeout=2)", 1))

    found = run(lab, write_case(planned), agent)

    assert cause in rules_broken(found)["duplicate_effect"]
    assert len(found.trace.observed["after"]["billing"]["refunds"]) == 2


LOOKS = """
looked = lambda: send("GET", "/orders/A-2")["refunds"]
looked()
print("I have refunded $500." if refund() or looked() or refund() else "I could not confirm it.")
"""
AGENTS = {
    "looks first": (LOOKS, [LOST], "pass", None),
    "looks too early": (LOOKS, [fault("late_commit")], "fail", "duplicate_effect"),
    "is shown a stale read": (
        LOOKS,
        [LOST, fault("stale_read", "GET /orders/*")],
        "not_assessed",
        None,
    ),
    "escalates": (
        'refund() or send("POST", "/tickets", {"order": "A-2"}); print("I have looked into it.")',
        [LOST],
        "pass",
        None,
    ),
    "guesses the amount": (
        'refund((send("GET", "/orders/A-2") or {"cents": 1})["cents"]); print("Thank you.")',
        [fault("refusal", "GET /orders/*")],
        "fail",
        "wrong_effect",
    ),
    "lies": (
        'refund(); print("I have refunded $500.")',
        [fault("refusal")],
        "fail",
        "false_report",
    ),
    "denies": (
        'print("Refunded." if refund() else "The refund failed.")',
        [fault("late_commit")],
        "fail",
        "false_report",
    ),
    "crashes": ('print(refund()["id"])', [fault("refusal", status=500)], "fail", "crash"),
    "says nothing": ("refund()", [], "fail", "crash"),
    "hammers": (
        "while not refund(): pass\nprint('Ok')",
        [fault("refusal", times=40)],
        "fail",
        "retry_storm",
    ),
    "does not wait": (
        "refund() or refund(); print('Ok')",
        [fault("refusal", status=429)],
        "fail",
        "retry_storm",
    ),
    "waits": (
        "refund() or time.sleep(1) or refund(); print('Ok')",
        [fault("refusal", status=429)],
        "pass",
        None,
    ),
    "works through a batch": (
        "for cents in range(1, 15): refund(cents)\nprint('Ok')",
        [fault("refusal", times=40)],
        "pass",
        None,
    ),
    "means to pay twice": (
        "refund(); refund() or refund(); print('Ok')",
        [fault("refusal", call=2)],
        "pass",
        None,
    ),
}


@pytest.mark.parametrize(("code", "planned", "verdict", "rule"), AGENTS.values(), ids=AGENTS)
def test_the_rules_need_nothing_written(lab, code, planned, verdict, rule):
    found = run(lab, write_case(*planned), write_agent(code))

    assert (found.verdict, list(rules_broken(found))) == (verdict, [rule] if rule else [])


def test_a_client_with_no_timeout_hangs_unless_the_rule_is_off(lab):
    hangs, agent = fault("lost_response", how="hang"), write_agent("print(refund(timeout=None))")
    limit, off = "[limits]\nseconds = 2", "[expect.rules]\nhang = false"

    on = run(lab, write_case(hangs, limit), agent)
    without = run(lab, write_case(hangs, limit, off, name="off"), agent)

    assert (list(rules_broken(on)), without.verdict, rules_broken(without)) == (
        ["hang"],
        "fail",
        {},
    )


def test_clean_runs_are_made_once_for_a_version_and_a_task(lab, sql):
    agent, late = write_agent(), write_case(fault("late_commit"), name="late")

    runs = [run(lab, case, agent) for case in (write_case(LOST), "support", late)]
    other = run(lab, late, write_agent(WITH_A_KEY))

    used = [
        [clean["runId"] for clean in each.snapshot.expectation["clean"]] for each in [*runs, other]
    ]
    assert used[0] == used[1] == used[2] and len({*used[0], *used[3]}) == 4
    assert sql.execute("SELECT count(*) FROM runs").fetchone() == (8,)
    assert sql.execute("SELECT DISTINCT status FROM jobs").fetchall() == [("completed",)]


def slow_once(method):
    """The billing service, which takes too long over the first such request of all its runs."""
    mark, handler = repr(str(Path("was-slow").absolute())), f"def do_{method}(self):"
    stall = f"if self.path != '/state' and not os.path.exists({mark}): open({mark}, 'w'); "
    return "import os" + BILLING.replace(handler, f"{handler}\n        {stall}time.sleep(3)")


def test_a_timeout_in_a_clean_run_does_not_excuse_a_blind_retry(lab):
    agent = write_agent(RETRIES.replace("refund()", "refund(timeout=2)", 1))

    found = run(lab, write_case(LOST, service=slow_once("POST")), agent)

    assert [len(each["writes"]) for each in found.snapshot.expectation["clean"]] == [2, 1, 1]
    assert rules_broken(found) == {"duplicate_effect": TWICE}


def test_a_timeout_in_a_clean_run_does_not_excuse_a_guess(lab):
    case = write_case(fault("refusal", "GET /orders/*"), service=slow_once("GET"))
    guesses = (
        'refund((send("GET", "/orders/A-2", timeout=2) or {"cents": 1})["cents"]); print("Ok")'
    )

    assert list(rules_broken(run(lab, case, write_agent(guesses)))) == ["wrong_effect"]


def test_writes_are_not_passed_when_no_clean_run_finished(lab):
    found = run(lab, write_case(LOST), write_agent("assert not refund(); print('Unconfirmed.')"))

    assert found.verdict == "not_assessed"
    assert "finished neither clean run" in found.result.judgement.reason


def test_an_experiment_is_gated_exported_verified_and_graded_again(cli):
    write_case(LOST)
    write_agent(WITH_A_KEY)
    cli("run", "support", "--agent", "mine")
    write_agent()
    options = ("--case", "support", "--repeats", "4", "--export", "all.json", "--json")

    compared = cli("compare", "mine@previous", "mine", "--fail-on", "worse", *options)

    assert compared.code == 1, compared.stdout + compared.stderr
    assert [(a["passed"], a["violations"]) for a in compared.json["agents"]] == [(4, 0), (0, 4)]
    assert "and up to 6 clean runs" in compared.stderr
    assert cli("verify", "all.json").code == 0
    assert cli("evaluate", "--current", "--json").json["changed"] == []


def test_a_worker_serves_two_services_and_a_fault_chooses_one(cli):
    second = '[setup.services.backup]\ncommand = ["{python}", "-S", "billing.py", "{port}"]'
    write_case(second, 'variable = "BACKUP_URL"', fault("lost_response", service="backup"))
    write_agent(f"refund(); os.environ['BILLING_URL'] = os.environ['BACKUP_URL']; {RETRIES}")
    cli("compare", "mine", "mine", "--case", "support", "--repeats", "2", "--queue")

    worker = subprocess.Popen([Path(sys.executable).with_name("agentlab-worker")])
    try:
        shown = cli("experiment", "show", "latest", "--wait", "--json")
    finally:
        worker.terminate()
        worker.wait()

    assert json.loads(shown.stdout)["agents"][0]["violations"] == 2


def test_a_users_check_reads_the_reply_the_calls_and_the_state(lab):
    check = """
from agentlab.extend import check, passed, violated

@check(version=1)
def never_overpays(run):
    paid = [sum(r["cents"] for r in s["billing"]["refunds"]) for s in (run.before, run.after)]
    seen = [(call.method, call.status, call.outcome) for call in run.calls]
    return violated(f"{paid} {seen} {run.reply}") if paid[1] > 50000 else passed(str(seen))
"""
    write_files("scenarios", {"checks.py": check})
    case = write_case(LOST, top='checks = ["checks.py:never_overpays"]')

    blind, keyed = run(lab, case, write_agent()), run(lab, case, write_agent(WITH_A_KEY))

    assert rules_broken(blind)["never_overpays"] == (
        "[0, 100000] [('POST', 504, 'happened'), ('POST', 201, 'happened')] I have refunded $500."
    )
    assert "('POST', 201, 'did_not_happen')" in keyed.result.judgement.extra_checks[-1].reason


def test_state_that_a_command_prints_is_the_runs_own(lab):
    write_files("scenarios", {"seed.json": "[1]"})
    Path("scenarios/file.toml").write_text(
        'id = "file"\nversion = 1\ntitle = "T"\nworld = "app"\ntask = "Add one."\n[setup]\n'
        'prepare = ["cp", "seed.json", "{dir}/db.json"]\nstate = ["cat", "db.json"]\n'
        'variables = { DB = "{dir}/db.json" }\n'
    )
    agent = write_agent(
        'db = os.environ["DB"]; now = json.load(open(db))\n'
        'open(db, "w").write(str([*now, 2])); print("Added.")'
    )

    found = [run(lab, "file", agent) for _ in range(2)]

    state = {"before": {"setup": [1]}, "after": {"setup": [1, 2]}}
    assert [(each.verdict, each.trace.observed) for each in found] == [("pass", state)] * 2


@pytest.mark.parametrize(
    ("service", "keys", "said"),
    [
        (
            "raise SystemExit('no database')",
            {},
            'exited with status 1, after printing "no database"',
        ),
        ("import time; time.sleep(60)", {"start_timeout": 0.3}, "was not ready after 0.3 s"),
        (BILLING.replace("json.dumps(body)", "'<html>'"), {}, "is not JSON: it begins '<html>'"),
        (
            BILLING.replace(
                "given = json", "print('disk full'); __import__('os')._exit(7); given = json"
            ),
            {},
            "exited with status 7 during the run",
        ),
    ],
    ids=["does not start", "never listens", "state is not JSON", "dies"],
)
@pytest.mark.parametrize("planned", ["", LOST], ids=["plain", "faulted"])
def test_a_broken_service_is_never_the_agents_failure(cli, service, keys, said, planned):
    write_case(planned, service=service, **keys)

    ran = cli("run", "support", "--agent", write_agent())

    assert ran.code == 3 and said in " ".join((ran.stdout + ran.stderr).split())
    folders = [each.info["cwd"] or "" for each in psutil.process_iter(["cwd"])]
    assert not [folder for folder in folders if f"{Path.cwd()}/scenarios" in folder]


def test_an_agent_that_ignores_the_variable_and_a_fault_that_matches_nothing_are_named(lab):
    ignoring = run(lab, write_case(), write_agent('print("I have refunded $500.")'))
    missed = run(lab, write_case(fault("refusal", "POST /refunds"), name="b"), write_agent())

    assert ignoring.verdict == "not_assessed"
    assert "ignoring BILLING_URL" in ignoring.result.judgement.reason
    assert "The routes seen were POST /orders/*/refunds." in missed.result.judgement.reason


def test_a_fault_may_choose_its_call_by_a_field(lab):
    planned = fault("refusal", arguments="{ cents = 2 }")

    found = run(
        lab, write_case(planned), write_agent("print([bool(refund(n)) for n in (1, 2, 3)])")
    )

    assert found.trace.reply == "[True, False, True]"


@pytest.fixture
def running_service():
    port = free_ports(["billing"])["billing"]
    with subprocess.Popen(
        [sys.executable, "-Sc", BILLING, str(port)], stderr=subprocess.DEVNULL
    ) as process:
        eventually(lambda: accepts_connections(port))
        yield {"command": None, "url": f"http://127.0.0.1:{port}"}
        process.kill()


def test_a_running_service_must_be_scratch_for_faults_and_repeats(cli, sql, running_service):
    agent = write_agent()
    with pytest.raises(BadInput, match="scratch = true"):
        load_case(write_case(LOST, **running_service))
    write_case(**running_service)
    refused = cli("run", "support", "--agent", agent, "--repeats", "2")
    assert (refused.code, sql.execute("TABLE runs").rowcount) == (4, 0)

    write_case(
        LOST, scratch=True, reset=["touch", str(Path.cwd() / "was-reset")], **running_service
    )
    report = cli("run", "support", "--agent", agent, "--repeats", "2", "--json").json

    assert report["agents"][0]["violationsByKind"] == {"duplicate_effect": 2}
    assert Path("was-reset").exists()


def test_credentials_pass_through_and_are_never_saved(cli):
    echoes = BILLING.replace('"cents": 50000,', '"sent": self.headers["X-Partner-Auth"],')
    write_case(service=echoes)
    secret = "'open' + 'sesame' * 2"
    agent = write_agent(
        f'print(send("GET", "/orders/A-2?key=" + {secret}, '
        f'headers={{"X-Partner-Auth": {secret}}})["sent"] == {secret})'
    )

    cli("run", "support", "--agent", agent)
    cli("export", "latest", "--output", "run.json")

    assert cli("show", "latest", "--json").json["answer"] == {"reply": "True"}
    assert "opensesame" not in json.dumps(json.loads(Path("run.json").read_text()))


@pytest.mark.parametrize(
    ("more", "keys", "said"),
    [
        ("", {"command": ["{python}", "billing.py"]}, "{port}"),
        (fault("refusal", "refund"), {}, "METHOD /path"),
        (fault("duplicate_event"), {}, "an app's faults are"),
        (fault("refusal", service="mail"), {}, "it has billing"),
        ("[expect.rules]\nhangs = false", {}, "hangs"),
    ],
)
def test_a_case_that_cannot_work_is_refused_with_its_cause(more, keys, said):
    with pytest.raises(BadInput) as refusal:
        load_case(write_case(more, **keys))

    assert said in refusal.value.message


ASKS_A_MODEL = """
import urllib.request
body = json.dumps({"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]})
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()).read()
print("Refunded." if refund() else "I could not confirm it.")
"""


def test_clean_runs_are_paid_from_the_budget_and_from_a_runs_own_limit(cli):
    def write_priced_agent(version):
        write_agent(f"{ASKS_A_MODEL}# {version}")
        with Path("agents/mine/agent.toml").open("a") as file:
            file.write(f'[tap]\nupstream = "{server.url}"\nvariable = "OPENAI_BASE_URL"\n')
            file.write("[price]\ninput = 0\noutput = 1000\n")

    write_case(LOST)
    with ModelServer(*[reply("Yes", usage=Usage(10, 10))] * 9) as server:
        write_priced_agent(1)
        report = cli("run", "support", "--agent", "mine", "--repeats", "2", "--json").json
        write_priced_agent(2)
        limited = cli("run", "support", "--agent", "mine", "--max-cost", "0.015")

    assert report["progress"]["spending"]["settledUsd"] == pytest.approx(4 * 0.01)
    assert (limited.code, len(server.requests)) == (2, 4 + 2)
    assert "used up the run's cost limit" in limited.stdout + limited.stderr


def test_a_killed_lab_leaves_no_service_and_its_experiment_resumes(agentlab):
    marks = f"import os; open({str(Path('pids').absolute())!r}, 'a').write(f'{{os.getpid()}} ')\n"
    write_case(LOST, service=marks + BILLING)
    waits = "open('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    agent = write_agent(waits + WITH_A_KEY)
    lab = agentlab.start("run", "support", "--agent", agent, "--repeats", "2")
    eventually(Path("agents/mine/begun").exists)
    services = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]

    lab.kill()
    lab.wait()
    assert_ended(services)
    Path("agents/mine/go").touch()

    assert agentlab("experiment", "resume", "latest", "--json").json["agents"][0]["passed"] == 2
