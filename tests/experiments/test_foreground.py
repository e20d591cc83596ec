"""Running a job or an experiment as a service, with no terminal."""

import asyncio

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.experiments.foreground import run_experiment
from agentlab.experiments.lifecycle import start_experiment
from agentlab.experiments.report import load_experiment
from agentlab.runner.execute import enqueue_run
from agentlab.runner.foreground import run_job
from tests.support.trying import draft


def test_each_step_of_a_run_goes_to_the_callback_and_nothing_is_printed(lab, capsys):
    case, agent, steps = load_case("missing-config"), find_agent("reference"), []

    def enqueue(worker):
        return enqueue_run(lab, case, agent, worker=worker)

    saved = asyncio.run(run_job(lab, enqueue, asyncio.Event(), lambda seq, _: steps.append(seq)))

    assert saved.verdict == "pass"
    assert steps == list(range(1, len(saved.trace.events) + 1))
    assert capsys.readouterr() == ("", "")


def test_an_experiment_is_announced_to_the_callback_and_nothing_is_printed(lab, capsys):
    drafted, updates = draft("reference"), []

    def enqueue(worker):
        return start_experiment(lab, drafted, worker=worker)

    found = asyncio.run(
        run_experiment(lab, enqueue, concurrency=1, stop=asyncio.Event(), on_update=updates.append)
    )

    assert updates[0].id == found and load_experiment(lab, found).complete
    assert capsys.readouterr() == ("", "")
