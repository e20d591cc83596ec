"""The demo's first part: explore a support agent as it is, mend it, and compare the two."""

import asyncio
import runpy
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

from agentlab.cases.catalogue import case_named
from agentlab.catalogue.agents import find_agent
from agentlab.core.agents import Agent
from agentlab.core.settings import bundled
from agentlab.experiments.foreground import run_experiment
from agentlab.experiments.lifecycle import start_experiment
from agentlab.experiments.plan import draft_plan
from agentlab.experiments.report import ExperimentReport, load_experiment
from agentlab.exploration.lifecycle import Request, run_exploration, start_exploration
from agentlab.exploration.report import ExplorationReport, load_exploration
from agentlab.store.lab import Lab
from agentlab.terminal.exploration import ExplorationPrinter
from agentlab.terminal.output import say
from agentlab.terminal.progress import ExperimentPrinter

BEFORE = '    return send(url, {"cents": cents})'
AFTER = """\
    key = f"{os.getpid()}-{order_id}-{cents}"  # The same for every try at one refund.
    return send(url, {"cents": cents}, {"Idempotency-Key": key})"""

_NAME = "demo-support"
_AGENT = f"""
name = "{_NAME}"
description = "The demo's support agent. Its model is a script."
command = ["{{python}}", "bot.py", "{{task}}"]
price = {{ input = 0, output = 0 }}
tap = {{ upstream = "%s", variable = "OPENAI_BASE_URL" }}
"""
_AT_ONCE, _REPEATS = 4, 5


async def find_and_mend(
    lab: Lab, stop: asyncio.Event
) -> tuple[ExplorationReport, ExperimentReport | None]:
    """Return the exploration, and the comparison unless it was stopped before then."""
    with tempfile.TemporaryDirectory() as name, scripted_model() as model:
        folder, bot = Path(name), (bundled("fixtures") / "demo/bot.py").read_text()
        for file in ("billing.py", "orders.csv"):
            shutil.copy(bundled("examples") / "support" / file, folder)
        case = case_named(str(shutil.copy(bundled("fixtures") / "demo/demo-refund.toml", folder)))
        before = _agent(folder / "before", bot, model)
        after = _agent(folder / "after", bot.replace(BEFORE, AFTER), model)

        say([("Failing each call of a support agent, whose model is a script", "bold")])
        request = Request(_NAME, before, [case], case.id, depth=1, concurrency=_AT_ONCE)
        explored = await run_exploration(
            lab,
            lambda worker: start_exploration(lab, request, worker=worker),
            concurrency=_AT_ONCE,
            stop=stop,
            on_update=ExplorationPrinter(),
        )
        if stop.is_set():
            return load_exploration(lab, explored), None

        say([("Comparing it with a version that sends an idempotency key", "bold")])
        versions = [(f"{_NAME}@previous", before), (_NAME, after)]
        draft = draft_plan(versions, [case], source=case.id, repeats=_REPEATS)
        compared = await run_experiment(
            lab,
            lambda worker: start_experiment(lab, draft, worker=worker),
            concurrency=_AT_ONCE,
            stop=stop,
            on_update=ExperimentPrinter(),
        )
    return load_exploration(lab, explored), load_experiment(lab, compared)


def _agent(folder: Path, bot: str, model: str) -> Agent:
    folder.mkdir()
    (folder / "bot.py").write_text(bot)
    (folder / "agent.toml").write_text(_AGENT % model)
    return find_agent(str(folder / "agent.toml"))


@contextmanager
def scripted_model() -> Iterator[str]:
    script = runpy.run_path(str(bundled("examples") / "support/scripted_model.py"))
    with ThreadingHTTPServer(("127.0.0.1", 0), script["Handler"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
