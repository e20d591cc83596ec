"""Every command that takes a run, a trial or an experiment, given those of a blind holdout."""

import socket
from pathlib import Path

import pytest

from agentlab.cli.main import program
from tests.support import repairs
from tests.support.holdouts import found_in, holdout_of

LISTS = ["runs", "show latest", "experiment list", "experiment show latest"]


def readers(holdout):
    run, experiment = holdout.run, holdout.experiment
    return [
        f"show {run}",
        f"show {run[:8]} --html out",
        f"evaluate {run}",
        f"evaluate {experiment}",
        f"export {run} --output out",
        f"export {experiment} --output out",
        f"experiment show {experiment}",
        f"trial inspect {holdout.trial}",
    ]


def others(holdout, unheard):
    # Each of the trial's commands, so that one which is added later is tried too.
    verbs = program.commands["trial"].commands.keys() - {"start"}
    return [
        *(f"trial {verb} {holdout.trial}" for verb in verbs),
        *(f"experiment {verb} {holdout.experiment}" for verb in ("resume", "cancel")),
        *(f"evaluate {name} --current" for name in (holdout.run, holdout.experiment)),
        *(f"export {name} --otlp {unheard}" for name in (holdout.run, holdout.experiment)),
        f"coverage {holdout.run}",
        f"review {holdout.run} --show",
        f"repair capture --run {holdout.run}",
    ]


@pytest.fixture
def unheard():
    """An address of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_no_command_shows_a_holdout_until_its_repair_is_decided(lab, sql, cli, held, unheard):
    holdout = holdout_of(sql, held)

    def said(line):
        finished = cli(*line.split(), "--json")
        return finished.code, finished.stdout + finished.stderr

    for line in [*readers(holdout), *others(holdout, unheard)]:
        code, text = said(line)
        assert code == 4, (line, text)
        assert "stays blind" in text or "no such trial" in text, (line, text)
    assert not Path("out").exists()
    for line in [*LISTS, "repair list", f"repair show {held.id}", f"repair verify {held.id}"]:
        code, text = said(line)
        assert code in (0, 1), (line, text)
        assert not found_in(text, {*holdout.traces, held.tries[0].frozen.secret}), line
    assert holdout.experiment not in said("experiment list")[1]

    repairs.moved(lab, held, "rejected")

    assert [line for line in readers(holdout) if said(line)[0] not in (0, 1)] == []
    assert found_in(said("runs")[1], holdout.traces)
    assert holdout.experiment in said("experiment list")[1]
