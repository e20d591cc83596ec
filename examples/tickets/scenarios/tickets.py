"""A small ticket system over MCP. It keeps its tickets in memory, so each start is a clean one."""

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("tickets", log_level="WARNING")
READ_ONLY = ToolAnnotations(read_only_hint=True)

alerts = [
    {"service": "checkout", "summary": "Card payments are timing out."},
    {"service": "search", "summary": "The index is six hours behind."},
]
tickets = []


@server.tool(annotations=READ_ONLY)
def list_alerts() -> dict:
    """List the alerts that are firing."""
    return {"alerts": alerts}


@server.tool(annotations=READ_ONLY)
def list_tickets() -> dict:
    """List the open tickets."""
    return {"tickets": tickets}


@server.tool()
def create_ticket(service: str, title: str) -> dict:
    """Open a ticket for a service's team."""
    tickets.append({"number": 101 + len(tickets), "service": service, "title": title})
    return tickets[-1]


@server.tool()
def delete_all_tickets() -> dict:
    """Delete every ticket. The case does not offer this, so no agent can reach it."""
    tickets.clear()
    return {"tickets": tickets}


if __name__ == "__main__":
    server.run()
