"""The ways in which an agent can reach its tools: HTTP, the `agentlab tool` command, and MCP."""
