"""The mcp world: the lab stands between the agent and the user's own MCP server."""
