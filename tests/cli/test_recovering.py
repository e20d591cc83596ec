"""Experiments that meet a repeated fault, or lose their worker, database or capture."""

import shutil
from pathlib import Path

import pytest

from tests.support.commands import eventually
from tests.support.model_server import Held, ModelServer, call, error, reply
from tests.support.notebook import write_case
from tests.support.own_agents import write_program
from tests.support.trying import CASE, scores, solver, write_agent

QUEUED = ("--repeats", 1, "--queue", "--json")
WORLD = """
from pathlib import Path
from agentlab.extend import Data, SimpleWorld, passed, read

class Expect(Data):
    pass

class Till(SimpleWorld):
    jammed: bool

    @read
    def look(self) -> list[str]:
        "Look into the till."
        return ["coins"]

    def check(self, run, expect: Expect):
        if self.jammed and not Path({mended!r}).exists():
            raise RuntimeError("the drawer is stuck")
        return passed("It opens.")
"""


def write_suite(*jammed):
    Path("scenarios").mkdir()
    Path("scenarios/till.py").write_text(WORLD.format(mended=str(Path("mended").resolve())))
    for number, broken in enumerate(jammed):
        Path(f"scenarios/till-{number}.toml").write_text(
            f'id = "till-{number}"\nversion = 1\ntitle = "A till"\nworld = "till.py:Till"\n'
            f'task = "Look."\ntools = ["look"]\nsuites = ["tills"]\n'
            f"setup.jammed = {str(broken).lower()}\n"
        )


def answer(request):
    said = {"diagnosis": "Fine.", "evidenceIds": [], "uncertainty": "", "conclusion": "done"}
    return reply(call("submit_answer", said) if request.results else call("look", {}))


@pytest.fixture
def suite(cli):
    with ModelServer(answer) as server:
        agent = write_agent(server)
        yield lambda: cli("run", "--suite", "tills", "--agent", agent, "--concurrency", 1, "--json")


def judged(done):
    """By case."""
    return [case["agents"][0]["judged"] for case in done.json["cases"]]


def faults(sql):
    query = "SELECT FROM runs WHERE verdict = 'harness_fault' AND agent_kind = 'model'"
    return sql.execute(query).rowcount


def test_a_repeated_harness_fault_stops_a_suite_early_and_resume_finishes_it(cli, suite, sql):
    write_suite(*[True] * 6)

    assert (suite().code, faults(sql)) == (3, 3)
    shown = cli("experiment", "show", "latest").stdout
    assert "left out 27 runs" in shown and "drawer is stuck" in shown and "resume" in shown

    Path("mended").touch()
    assert judged(cli("experiment", "resume", "latest", "--json")) == [5] * 6


def test_one_broken_case_is_dropped_and_the_sound_ones_all_run(suite, sql):
    write_suite(True, False, False)

    assert (judged(suite()), faults(sql)) == ([0, 5, 5], 3)


def test_resume_gets_past_broken_cases_that_came_first(cli, suite):
    write_suite(True, True, True, False)
    suite()

    resumed = cli("experiment", "resume", "latest", "--concurrency", 1, "--json")

    assert judged(resumed) == [0, 0, 0, 5]


@pytest.mark.parametrize(("outage", "expected"), [(4, (4, 8)), (99, (10, 0))])
def test_only_a_long_outage_of_the_provider_stops_the_rest(cli, sql, outage, expected):
    down = error(503, "down for now", headers={"retry-after": "0"})

    with ModelServer(lambda asked: down if faults(sql) < outage else solver()(asked)) as server:
        arguments = ("missing-config", "--agent", write_agent(server), "--repeats", 12)
        done = cli("run", *arguments, "--concurrency", 1, "--json")

    assert (faults(sql), *judged(done)) == expected


def test_a_fault_is_said_while_the_experiment_still_runs(agentlab):
    with ModelServer(error(400, "no such thing"), Held()) as server:
        arguments = ("missing-config", "--agent", write_agent(server), "--repeats", 2)
        running = agentlab.start("run", *arguments, "--concurrency", 1)
        lines = iter(running.stderr.readline, "")

        assert "no such thing" in next(
            line for line in lines if "fault" in line or "judged" in line
        )


def test_wait_ends_once_no_worker_is_left_and_resume_takes_over(cli, monkeypatch):
    monkeypatch.setattr("agentlab.experiments.foreground.WORKER_WAIT_SECONDS", 0.1)
    queued = cli("compare", "silent", "reference", *CASE, *QUEUED).json["id"]

    waited = cli("experiment", "show", "latest", "--wait")
    resumed = cli("experiment", "resume", "latest", "--json")

    assert waited.code == 2 and f"experiment resume {queued[:8]}" in waited.stdout
    assert (resumed.code, scores(resumed.json)) == (
        0,
        {"silent": (0, 1, 0), "reference": (1, 0, 0)},
    )


def test_after_the_only_worker_dies_the_advice_is_to_resume(agentlab, cli, sql):
    held = Held()
    with ModelServer(held, solver()) as server:
        queued = cli("compare", write_agent(server), "silent", *CASE, *QUEUED).json["id"]
        worker = agentlab.start("--concurrency", 1, program="agentlab-worker")
        eventually(held.reached.is_set)
        worker.kill()
        advice = f"experiment resume {queued[:8]}"
        eventually(lambda: advice in cli("experiment", "show", "latest").stdout)

        assert cli("experiment", "resume", "latest").code == 0


def test_after_the_database_is_lost_the_advice_is_to_resume(agentlab, cli, sql):
    held = Held()
    with ModelServer(held, solver()) as server:
        running = agentlab.start(
            "run", "missing-config", "--agent", write_agent(server), "--repeats", 2
        )
        eventually(held.reached.is_set)
        (experiment,) = sql.execute("SELECT id FROM experiments").fetchone()
        sql.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        lost = agentlab.finish(running)

    assert lost.code == 3 and f"experiment resume {experiment[:8]}" in lost.stderr


@pytest.mark.parametrize("folder", ["scenarios", "elsewhere"])
def test_resume_finds_a_capture_that_was_put_back_beside_its_case(lab, cli, folder):
    line = '::1 - - [02/Jun/2024:12:30:00 +0000] "GET / HTTP/1.1" 200 1'
    Path("web.log").write_text(line)
    capture = cli("capture", "import", "web.log", "--json").json["captureId"]
    case = Path(cli("case", "new", "web", "--capture", capture, "--json").json["path"])
    case.write_text(case.read_text().partition("conclusions")[0])
    Path("scenarios").rename(folder)
    assert cli("compare", "silent", "reference", "--case", f"{folder}/web.toml", *QUEUED).code == 0
    cli("experiment", "cancel", "latest")
    shutil.rmtree(lab.settings.captures / capture)
    Path(folder, capture).rename("away")
    assert cli("experiment", "resume", "latest").code == 4

    Path("away").rename(Path(folder, capture))

    assert cli("experiment", "resume", "latest").code == 0


def test_a_run_that_the_checks_could_not_decide_is_not_tried_until_they_can(cli):
    write_case(expect='calls = [{ tool = "act", count = 1 }]')
    error = {"result": {"content": [], "isError": True}}
    write_program(
        "from agentlab.agents.via.blocking import Tools\n"
        "tools = Tools.from_environment()\n"
        f"tools.call('act', how='send', reply={error})\n"
        "tools.call('submit_answer', diagnosis='Done.', conclusion='found')\n"
    )

    compared = cli("compare", "constant", "mine", "--case", "notes", "--repeats", "1")
    runs = cli("runs", "--json").json
    resumed = cli("experiment", "resume", "latest")

    assert (compared.code, resumed.code) == (2, 2)
    assert "setup.error_effects" in compared.stdout and "experiment resume" not in compared.stdout
    assert cli("runs", "--json").json == runs
