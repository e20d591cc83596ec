"""A sealed run that has every part: a capture, the agent's files, events and an assessment."""

from dataclasses import replace

from agentlab.cases.from_capture import case_for_capture
from tests.support.captures import failing, ready, write_capture
from tests.support.runs import run


def full_run(lab):
    folder = write_capture(lab.settings.captures, [failing(0), ready(1)])
    saved = run(lab, case_for_capture(folder.name, lab.settings))
    assert (saved.verdict, saved.coverage.result) == ("pass", "covered")
    return saved


def resealed(stored, keyring, *, result=None, **header):
    """The run's row with these changes, under a new seal."""
    changed = replace(
        stored, header=stored.header.model_copy(update=header), result=result or stored.result
    )
    return replace(changed, seal=keyring.seal(changed.document))
