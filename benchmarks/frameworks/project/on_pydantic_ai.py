import sys

from ledger import refund_order
from pydantic_ai import Agent

print(Agent("openai-chat:scripted", tools=[refund_order]).run_sync(sys.argv[1]).output)
