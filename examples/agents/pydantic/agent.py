"""A pydantic-ai agent that takes its tools from the lab over MCP."""

import os

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

lab = MCPToolset(
    os.environ["AGENTLAB_MCP_URL"],
    headers={"Authorization": f"Bearer {os.environ['AGENTLAB_TOKEN']}"},
)
agent = Agent(
    "openai:gpt-6.1-terra",
    instructions="Read the evidence before you conclude. End by calling submit_answer.",
    toolsets=[lab],
    retries=5,  # A tool's error goes back to the model, and some cases make tools fail.
)
print(agent.run_sync(os.environ["AGENTLAB_TASK"]).output)
