import sys

from langchain.agents import create_agent
from ledger import refund_order

agent = create_agent("openai:scripted", tools=[refund_order])
print(agent.invoke({"messages": [{"role": "user", "content": sys.argv[1]}]})["messages"][-1].text)
