"""The world of a user's own tools: the lab stands between the agent and their MCP server."""
