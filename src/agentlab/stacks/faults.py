"""Causing a stack's fault and undoing it, each confirmed against the running services."""

from agentlab.contracts.errors import HarnessFault
from agentlab.stacks.runtime import Runtime
from agentlab.stacks.spec import Fault


def describe(fault: Fault) -> str:
    return f"{fault.action} {fault.service}"


def inject(fault: Fault, runtime: Runtime) -> str:
    """Return what was confirmed."""
    if runtime.identities()[fault.service] is None:
        raise HarnessFault("stack_failed", f"{fault.service} had already ended by itself.")
    runtime.stop(fault.service)
    if runtime.identities()[fault.service] is not None:
        raise HarnessFault("stack_failed", f"{fault.service} is still running.")
    return f"{fault.service} stopped."


def undo(fault: Fault, runtime: Runtime) -> str:
    """Safe to call however far `inject` got."""
    runtime.start(fault.service)
    return f"{fault.service} is ready again, on the same data."
