"""Calls overlap where they may. The tools wait for each other, so serial calls would never end."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.gateway.calls import Call
from agentlab.gateway.gateway import Gateway
from agentlab.store.saved_run import load_run
from agentlab.store.trials import read_state, save_state
from agentlab.trials import lifecycle
from tests.support.commands import eventually
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.own_agents import write_files, write_program
from tests.support.runs import as_person, run

WORLD = '''
import os, threading, time
from agentlab.extend import SimpleWorld, passed, read, write

everyone = threading.Barrier(20, timeout=60)

def wait_for(name):
    with open("begun", "a") as begun:
        begun.write(".")
    while not os.path.exists(name):
        time.sleep(0.01)

class Counter(SimpleWorld):
    count: int = 0

    @read
    def meet(self) -> int:
        """Return once twenty calls are here."""
        return everyone.wait()

    @read
    def look(self, after: str = ".") -> int:
        """Read the count, once a file exists."""
        wait_for(after)
        return self.count

    @write
    def add(self, after: str = ".", seconds: float = 0.01) -> int:
        """Add one, once a file exists."""
        seen = self.count
        wait_for(after)
        time.sleep(seconds)
        self.count = seen + 1
        return self.count

    def check(self, run, expect):
        return passed(f"It is {self.count}.")
'''
SERVER = """
import asyncio, json, sys

async def main():
    everyone, reader, tasks = asyncio.Barrier(20), asyncio.StreamReader(), []
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    async def answer(message):
        if message["method"] == "initialize":
            result = {**message["params"], "serverInfo": {"name": "s", "version": "1"}}
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "meet", "inputSchema": {"type": "object"}}]}
        else:
            result = {"content": [{"type": "text", "text": str(await everyone.wait())}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)

    while line := await reader.readline():
        if "id" in (message := json.loads(line)):
            tasks.append(asyncio.create_task(answer(message)))

asyncio.run(main())
"""
CASE = 'id = "{0}"\nversion = 1\ntitle = "T"\ntask = "Count."\n'
DONE = {"diagnosis": "Counted.", "conclusion": "done"}


@pytest.fixture(autouse=True)
def _cases():
    simple = 'world = "counter.py:Counter"\ntools = ["meet", "look", "add"]\n[setup]\n[expect]\n'
    mcp = (
        'world = "mcp"\ntools = ["meet"]\n[setup]\ncommand = ["{python}", "-S", "server.py"]\n'
        'conclusions = ["done", "not_done"]\n[expect]\nconclusion = "done"\n'
        'calls = [{ tool = "meet", count = 20 }]\n'
    )
    cases = {
        "simple.toml": CASE.format("simple") + simple,
        "served.toml": CASE.format("served") + mcp,
    }
    write_files("scenarios", {"counter.py": WORLD, "server.py": SERVER, **cases})


@pytest.fixture
def pool():
    with ThreadPoolExecutor(100) as threads:
        yield threads
        Path("go").touch()


def begun(count):
    eventually(lambda: Path("begun").exists() and len(Path("begun").read_text()) >= count)


def value(response):
    return response.raise_for_status().json()["records"][0]["value"]


@pytest.mark.parametrize(("case", "method"), [("simple", "GET"), ("served", "POST")])
def test_twenty_calls_are_in_their_tools_at_once_and_each_gets_a_receipt(lab, pool, case, method):
    with as_person(lab, case) as (opened, tools):
        replies = list(pool.map(lambda _: tools.request(method, "/meet"), range(20)))
        assert len(load_run(lab, opened.id).trace.receipts) == 20
        tools.post("/submit-answer", json=DONE).raise_for_status()

    saved = load_run(lab, opened.id)
    assert {reply.status_code for reply in replies} == {200}
    assert saved.verdict == "pass"
    assert len(saved.trace.observed.get("calls", range(20))) == 20


def test_a_models_parallel_reads_overlap_and_its_writes_keep_their_place(lab):
    calls = [call("add"), *(call("meet") for _ in range(20)), call("add"), call("look")]
    with ModelServer(reply(*calls), reply(call("submit_answer", DONE))) as server:
        saved = run(lab, "simple", scripted(server))

    seen = [each["records"][0]["value"] for each in server.requests[-1].results]
    assert (seen[0], sorted(seen[1:21]), seen[21:]) == (1, list(range(20)), [2, 2])
    assert saved.verdict == "pass"


def test_parallel_writes_to_a_simulated_world_lose_nothing_and_are_saved_in_order(lab, pool):
    with as_person(lab, "simple") as (opened, tools):
        list(pool.map(lambda _: tools.post("/add"), range(20)))

    receipts = load_run(lab, opened.id).trace.receipts.values()
    assert [each.records[0]["value"] for each in receipts] == list(range(1, 21))
    assert {each.outcome for each in receipts} == {"happened"}


def test_slow_calls_hold_no_transaction_and_starve_no_other_run(lab, sql, pool):
    busy = "SELECT count(*) FROM pg_stat_activity WHERE xact_start IS NOT NULL AND datname = %s"
    busy += " AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
    with as_person(lab, "simple") as (_, tools):
        slow = [pool.submit(tools.get, "/look", params={"after": "go"}) for _ in range(60)]
        slow.append(pool.submit(tools.post, "/add", json={"after": "go"}))
        begun(61)

        assert sql.execute(busy, [sql.info.dbname]).fetchone() == (0,)
        assert run(lab).verdict == "pass"
        assert value(tools.get("/look")) == 0
        Path("go").touch()
        assert [value(each.result()) for each in slow] == [0] * 60 + [1]


def test_an_answer_waits_for_a_write_in_flight_which_counts_towards_the_verdict(lab):
    started, _ = lifecycle.start_trial(lab, load_case("simple"), 0)
    gateway = lifecycle.gateway_for_trials(lab)

    async def main():
        calls = [("/add", {"seconds": 0.3}), ("/submit-answer", DONE), ("/add", {})]
        return await asyncio.gather(*(gateway.call(started.token, Call("POST", *c)) for c in calls))

    assert [reply.status for reply in asyncio.run(main())] == [200, 200, 409]
    assert load_run(lab, started.run.id).result.judgement.reason == "It is 1."


def test_a_write_is_made_again_if_another_process_changed_the_state_under_it(lab, pool):
    with as_person(lab, "simple") as (opened, tools):
        adding = pool.submit(tools.post, "/add", json={"after": "go"})
        begun(1)
        with lab.database.transaction() as connection:
            state = read_state(connection, opened.trial_id)
            save_state(connection, opened.trial_id, {"fields": {**state["fields"], "count": 10}})
        Path("go").touch()

        assert value(adding.result()) == value(tools.get("/look")) == 11


def test_parallel_calls_cannot_slip_past_the_limit(lab, monkeypatch):
    limited = AgentDefinition(name="person", limits=Limits(tool_calls=5))
    monkeypatch.setattr(lifecycle, "PERSON", Agent(definition=limited))
    started, _ = lifecycle.start_trial(lab, load_case("simple"), 0)
    gateway = Gateway(lab)

    async def main():
        adding = (gateway.call(started.token, Call("POST", "/add", {})) for _ in range(12))
        return await asyncio.gather(*adding)

    assert [reply.status for reply in asyncio.run(main())] == [200] * 5 + [429] * 7
    assert len(load_run(lab, started.run.id).trace.receipts) == 6


def program(calls, seconds):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from agentlab.agents.via.blocking import Tools

call = lambda *given: Tools.from_environment().call(*given)
list(ThreadPoolExecutor(20).map(lambda given: call("add", given), {calls}))
call("submit_answer", {DONE})
"""
    agent = find_agent(write_program(code))
    definition = agent.definition.model_copy(update={"limits": Limits(seconds=seconds)})
    return agent.model_copy(update={"definition": definition})


def test_time_in_the_labs_queue_is_not_the_agents(lab):
    """Each write takes a tenth of the limit, and they take more than all of it in a row."""
    saved = run(lab, "simple", program([{"seconds": 0.4}] * 12, seconds=4))

    assert (saved.verdict, saved.result.judgement.reason) == ("pass", "It is 12.")


def test_time_in_a_tool_is_the_agents_and_the_call_is_still_recorded(lab):
    saved = run(lab, "simple", program([{"seconds": 3.5}], seconds=3))

    assert saved.result.ending.error.code == "limit_reached"
    assert [each.outcome for each in saved.trace.receipts.values()] == ["happened"]
