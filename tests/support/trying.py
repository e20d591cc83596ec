"""Small experiments on the case `missing-config`, with scripted models written to agent files."""

import asyncio
from pathlib import Path

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.experiments.lifecycle import resume_experiment, start_experiment
from agentlab.experiments.plan import draft_plan
from agentlab.experiments.report import load_experiment
from agentlab.runner.worker import open_worker
from tests.support.investigators import solving
from tests.support.model_server import Usage

CASE = ("--case", "missing-config")

# Only output is priced, so a call reserves exactly $0.10 and, as `solver` answers, costs $0.05.
PRICED = {"price": {"input": 0.0, "output": 1000.0}, "settings": {"max_tokens": 100}}
PRICED_TABLES = "[price]\ninput = 0.0\noutput = 1000.0\n[settings]\nmax_tokens = 100\n"
RESERVED, BILLED = 0.10, 0.05
_USED = Usage(output=50)


def solver(usage=_USED):
    """A step that passes in two calls, however many runs share the server."""
    look, answer = solving(usage=usage)
    return lambda request: answer if request.results else look


def write_agent(server, name="careful", instructions="Read first.", tables=PRICED_TABLES):
    Path("agents").mkdir(exist_ok=True)
    Path(f"agents/{name}.md").write_text(instructions)
    Path(f"agents/{name}.toml").write_text(
        f'name = "{name}"\nmodel = "openai-chat:scripted"\nbase_url = "{server.url}"\n'
        f'instructions = "{name}.md"\n{tables}'
    )
    return name


def draft(*agents, cases=("missing-config",), repeats=1, **options):
    """Agents and cases are names, or the things themselves."""
    entrants = [
        (each, find_agent(each)) if isinstance(each, str) else ("", each) for each in agents
    ]
    loaded = [load_case(each) if isinstance(each, str) else each for each in cases]
    return draft_plan(entrants, loaded, source="test", repeats=repeats, **options)


def carry_out(lab, drafted, *, concurrency=4, **options):
    return _work(lab, lambda n: start_experiment(lab, drafted, worker=n, **options), concurrency)


def resume(lab, report, *, concurrency=4, **options):
    return _work(lab, lambda n: resume_experiment(lab, report.id, worker=n, **options), concurrency)


def attempts_of(report):
    return [each for case in report.cases for score in case.agents for each in score.attempts]


def scores(document):
    """From a command's JSON: each agent's passed, failed and unjudged."""
    return {
        each["name"]: (each["passed"], each["failed"], each["unjudged"])
        for each in document["agents"]
    }


def _work(lab, admit, concurrency):
    async def main():
        async with open_worker(lab, shared=False) as worker:
            admitted = admit(worker.number)
            await worker.work(concurrency=concurrency, stop=asyncio.Event())
        return admitted.id

    return load_experiment(lab, asyncio.run(main()))
