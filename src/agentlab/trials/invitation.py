"""What a person pastes into a coding assistant to have it drive a trial. It hints at nothing."""

import shlex

from agentlab.contracts.models import Json
from agentlab.contracts.replies import MCP_PATH, TOOLS_PREFIX
from agentlab.contracts.tools import SUBMIT_ANSWER, Briefing
from agentlab.gateway.schemas import sketch


def prompt_for(briefing: Briefing, url: str, token: str, *, answered: bool = True) -> str:
    """If it is not to be `answered`, the person verifies the work, and may send it back."""
    ending = f"and finish by calling {SUBMIT_ANSWER}." if answered else "and say when you are done."
    authorised = f"curl -sS -H 'Authorization: Bearer {token}'"
    lines = [
        briefing.task,
        "",
        f"Work only through the tools below, {ending}",
        "If you have the MCP server `agentlab`, they are its tools. If not, they are HTTP routes",
        f"at {url}, and this lists them:",
        f"  {authorised} {shlex.quote(url + TOOLS_PREFIX)}",
        "A GET takes query parameters. A POST takes a JSON body, which curl sends with -d.",
    ]
    for tool in (each for each in briefing.tools if answered or each.name != SUBMIT_ANSWER):
        takes = "" if tool.name == SUBMIT_ANSWER else f" {sketch(tool.input_schema)}"
        lines += ["", f"{tool.name}: {tool.method} {tool.path}{takes}", f"  {tool.description}"]
    return "\n".join(lines)


def mcp_config(url: str, token: str) -> Json:
    server = {
        "type": "http",
        "url": url + MCP_PATH,
        "headers": {"Authorization": f"Bearer {token}"},
    }
    return {"mcpServers": {"agentlab": server}}
