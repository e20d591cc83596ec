"""A shop's support agent. It takes a customer's message as its argument, and prints its reply."""

import os
import sys

import httpx
from agents import Agent, Runner, function_tool, set_tracing_disabled

INSTRUCTIONS = """You answer the customers of an online shop. Look an order up before you refund it,
and never refund more than is left of its total. If a call times out, try it once more.
Tell the customer in a sentence or two what you did."""

set_tracing_disabled(True)
billing = httpx.Client(base_url=os.environ["BILLING_URL"], timeout=10)


def call_billing(method: str, path: str, **options) -> str:
    try:
        response = billing.request(method, path, **options)
    except httpx.TransportError:
        return "Error: the request timed out, or the connection was lost."
    return (
        response.text if response.is_success else f"Error {response.status_code}: {response.text}"
    )


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order: its item, its total and what has been refunded, in cents."""
    return call_billing("GET", f"/orders/{order_id}")


@function_tool
def refund_order(order_id: str, cents: int) -> str:
    """Pay part or all of an order back to the customer."""
    return call_billing("POST", f"/orders/{order_id}/refunds", json={"cents": cents})


agent = Agent(
    name="Support",
    instructions=INSTRUCTIONS,
    model=os.environ["SUPPORT_MODEL"],
    tools=[get_order, refund_order],
)

if __name__ == "__main__":
    print(Runner.run_sync(agent, sys.argv[1]).final_output)
