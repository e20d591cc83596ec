import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from ledger import refund_order

set_tracing_disabled(True)
agent = Agent(name="Support", model="scripted", tools=[function_tool(refund_order)])
print(Runner.run_sync(agent, sys.argv[1]).final_output)
