"""A user's program in the workbench, from the launch form to what changed in it."""

import json
import re
from contextlib import chdir

from playwright.sync_api import expect

from agentlab.experiments.lifecycle import start_experiment
from agentlab.runner.agent_versions import agent_named
from tests.support.browser import audit, verdict
from tests.support.investigators import right_answer
from tests.support.model_server import ModelServer, reply
from tests.support.own_agents import SOLVE, commit, extracting, write_files, write_program
from tests.support.trying import draft

MARKUP = '<img src="x" onerror="alert(1)">'
PROSE = SOLVE + f"print('DATABASE_URL is missing:', error['id'], {MARKUP!r}, 'wide' * 200)\n"


def read(request):
    cited = re.findall(r"log-\w+", request.body["messages"][-1]["content"])
    return reply(json.dumps(right_answer(cited)))


def test_a_program_that_ends_in_prose_is_launched_read_edited_and_compared(page, bench):
    bench.with_worker()
    with ModelServer(read) as model, chdir(bench.folder):
        write_program(PROSE, extracting(model), answer="stdout")
        write_program({}, name="lost", command=["no-such-program"])
        revision = commit()

        page.goto("/launch?case=missing-config&agent=mine")
        expect(page.locator("[value=lost]")).to_be_disabled()
        expect(page.get_by_text("no program 'no-such-program' on PATH")).to_be_visible()
        expect(page.locator("#cost")).to_contain_text(re.compile("no tap.* openai-chat:scripted"))
        audit(page)
        page.get_by_role("button", name="Start run").click()

        expect(verdict(page)).to_have_text("Passed")
        expect(page.locator("#verdict .tag")).to_have_text(["command", "extracted"])
        expect(page.locator("#verdict")).to_contain_text(f"commit {revision[:8]}")
        expect(page.locator("#diagnosis")).to_contain_text("That cost $0.0100")
        expect(page.locator("#activity pre")).to_be_visible()
        expect(page.locator("#activity pre")).to_contain_text(MARKUP)
        audit(page)

        page.goto("/runs")
        expect(page.locator("tbody tr")).to_contain_text("extracted")
        audit(page)

        write_files("agents/mine", {"agent.py": "raise SystemExit('It gave up.')\n" + PROSE})
        previous = agent_named("mine@previous", lambda: bench.lab)
        page.goto(f"/experiments/{start_experiment(bench.lab, draft(previous, 'mine')).id}")

        expect(page.locator(".diff ins")).to_have_text("raise SystemExit('It gave up.')")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        expect(page.get_by_text("Cost of extraction, kept apart")).to_be_attached()
        audit(page)
        assert str(bench.folder) not in page.content()
