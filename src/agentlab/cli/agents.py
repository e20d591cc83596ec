"""`agentlab agent`."""

from agentlab.cli.options import AsJson, group
from agentlab.cli.terminal import columns, heading, present, status

app = group("List agents.", "agentlab agent list")


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the bundled agents and those in ./agents.

    Example: agentlab agent list
    """
    from agentlab.agents.catalogue import list_agents

    agents = [
        {**each.model_dump(exclude={"agent"}), "sha256": each.agent and each.agent.ref.sha256}
        for each in list_agents()
    ]
    rows = [
        [
            each["name"],
            each["kind"] or status("fail", "broken"),
            (each["sha256"] or "")[:12],
            each["problem"] or each["description"],
        ]
        for each in agents
    ]
    present(as_json, {"agents": agents}, columns([heading("AGENT", "KIND", "VERSION", ""), *rows]))
