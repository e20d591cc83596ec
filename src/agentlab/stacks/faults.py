"""Cause a stack's fault and undo it, confirming each against the running services."""

import time
from collections.abc import Callable, Collection, Sequence

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.process.services import after_printing
from agentlab.stacks.runtime import Runtime, State
from agentlab.stacks.spec import Action, Fault

_LEAVES: dict[Action | None, State] = {
    "stop": "stopped",
    "kill": "stopped",
    "pause": "paused",
    "disconnect": "disconnected",
}


def admit(name: str, fault: Fault, possible: Collection[Action]) -> None:
    """Refuse a fault that a runtime with these `actions` cannot cause."""
    if fault.action in _LEAVES and fault.action not in possible:
        raise BadInput(
            "unsupported_fault",
            f"The fault {name} has to {describe(fault)}, which this runtime cannot do.",
            "Record it with `--runtime docker`, or choose another fault.",
        )


def describe(fault: Fault) -> str:
    if fault.action == "none":
        return "change nothing"
    return f"{fault.action or 'run the `inject` command in'} {fault.service}"


def inject(fault: Fault, runtime: Runtime) -> str:
    """Cause a fault, and return a sentence on what was confirmed."""
    if (service := fault.service) is None:
        return "Nothing was changed."
    if runtime.state(service) != "running":
        raise _failed(f"{service} had already ended by itself.")
    if fault.confirm and _in_effect(fault, service, runtime):
        raise _failed("The `confirm` command exits 0 before the fault, so it proves nothing.")
    if fault.action in _LEAVES:
        acts = {
            "stop": runtime.stop,
            "kill": runtime.kill,
            "pause": runtime.pause,
            "disconnect": runtime.disconnect,
        }
        acts[str(fault.action)](service)
        state = _LEAVES[fault.action]
        _await(lambda: runtime.state(service) == state, fault, f"{service} was not {state}")
        return f"{service} {state}."
    _must_run("inject", fault.inject or (), fault, service, runtime)
    if not fault.confirm:
        return "The `inject` command succeeded."
    _await(lambda: _in_effect(fault, service, runtime), fault, "`confirm` did not see the fault")
    return "The `inject` command succeeded, and `confirm` saw the fault."


def undo(fault: Fault, runtime: Runtime) -> str:
    """Undo a fault, however far `inject` got, and return a sentence on what was confirmed."""
    if (service := fault.service) is None:
        return "There was nothing to undo."
    if fault.restore:
        _must_run("restore", fault.restore, fault, service, runtime)
        if not fault.confirm:
            return "The `restore` command succeeded."
        _await(lambda: not _in_effect(fault, service, runtime), fault, "`confirm` saw the fault")
        return "The `restore` command succeeded, and `confirm` no longer sees the fault."
    if fault.action == "pause":
        runtime.resume(service)
    elif fault.action == "disconnect":
        runtime.connect(service)
    runtime.start(service)
    _await(lambda: runtime.state(service) == "running", fault, f"{service} was not running")
    return f"{service} is ready again, on the same data."


def _in_effect(fault: Fault, service: str, runtime: Runtime) -> bool:
    status, output = runtime.run(service, fault.confirm or (), fault.seconds)
    if status not in (0, 1):
        raise _command_failed("confirm", status, output)
    return status == 0


def _must_run(
    key: str, command: Sequence[str], fault: Fault, service: str, runtime: Runtime
) -> None:
    status, output = runtime.run(service, command, fault.seconds)
    if status != 0:
        raise _command_failed(key, status, output)


def _await(holds: Callable[[], bool], fault: Fault, otherwise: str) -> None:
    deadline = time.monotonic() + fault.seconds
    while not holds():
        if time.monotonic() > deadline:
            raise _failed(f"After {fault.seconds:g} s, {otherwise}.")
        time.sleep(0.1)


def _command_failed(key: str, status: int | None, output: str) -> HarnessFault:
    how = "ran out of time" if status is None else f"exited with status {status}"
    return _failed(after_printing(f"The `{key}` command {how}", output))


def _failed(message: str) -> HarnessFault:
    return HarnessFault("stack_failed", message)
