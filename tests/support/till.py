"""A small world that takes payments, for tests of planned faults. It expects exactly one."""

import json

from agentlab.cases.catalogue import load_case
from tests.support.own_agents import write_files

WORLD = '''
from agentlab.extend import Refusal, SimpleWorld, failed, passed, read, write

class Till(SimpleWorld):
    paid: list[str] = []
    keys: dict[str, str] = {}

    @read
    def payments(self, prefix: str = "") -> list[str]:
        """List the orders that were paid."""
        return [order for order in self.paid if order.startswith(prefix)]

    @write
    def pay(self, order: str, idempotency_key: str = "", once: bool = False) -> str:
        """Pay an order."""
        if order == "crash":
            raise KeyError(order)
        if once and order in self.paid:
            raise Refusal("It is paid already.")
        if not (idempotency_key and idempotency_key in self.keys):
            self.paid.append(order)
            self.keys[idempotency_key] = f"payment-{len(self.paid)}"
        return self.keys[idempotency_key]

    def check(self, run, expect):
        if expect.get("by_state"):
            return passed("Once.") if self.paid == ["A"] else failed(f"Paid {self.paid}.")
        return run.effects("pay").exactly(1)
'''
CASE = """id = "till"
version = 1
title = "Till"
task = "Pay order A."
world = "till.py:Till"
tools = ["payments", "pay"]
[setup]
{setup}
[expect]
"""


def till(*faults, setup=""):
    """The case `till`, with these faults."""
    tables = "".join(
        "[[faults]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fault.items())
        for fault in faults
    )
    write_files("scenarios", {"till.py": WORLD, "till.toml": CASE.format(setup=setup) + tables})
    return load_case("till")


def paid(tools, **filters):
    return [each["value"] for each in tools.get("/payments", params=filters).json()["records"]]
