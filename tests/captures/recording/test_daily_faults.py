"""Three of Daily's faults, one after another on one running stack. A benchmark records them all."""

from threading import Event

from agentlab.core.redaction import Redactor
from agentlab.stacks import faults
from agentlab.stacks.choice import make_runtime, stack_path
from agentlab.stacks.observe import observe
from agentlab.stacks.owned_resources import OwnedResources
from agentlab.stacks.spec import load_stack
from tests.support.stacks import alive, children_of, home_in, need_postgres


def test_each_fault_breaks_the_feed_logs_its_cause_and_is_undone(tmp_path, scratch):
    settings, stack = home_in(tmp_path), load_stack(stack_path(None))
    need_postgres(settings)
    secrets, lines, before = stack.make_secrets(), [], set(children_of())
    runtime = make_runtime(
        "process", stack, secrets, OwnedResources(tmp_path / "held"), settings, print
    )

    def feed():
        token = secrets["session_token"]
        seen = observe("feed", runtime.url, "/feed", bearer=token, seconds=30, redactor=Redactor())
        return seen.response and seen.response.status

    try:
        runtime.up(lines.append, Event())
        for name, status in (("table-locked", 500), ("crash-loop", 502), ("wrong-port", 502)):
            fault = stack.spec.faults[name]
            assert feed() == 200
            lines.clear()

            faults.inject(fault, runtime)
            assert feed() == status
            runtime.drain()
            logged = [line.text for line in lines if line.service != "db"]
            assert any(map(fault.cause.is_shown_by, logged)), logged
            faults.undo(fault, runtime)
        assert feed() == 200
    finally:
        started = set(children_of()) - before
        runtime.down()

    assert not alive(started)
    assert not list(scratch.iterdir())
