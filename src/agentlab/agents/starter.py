"""Writing a new agent's files, for its author to edit."""

import json
import re
from contextlib import suppress
from pathlib import Path

from agentlab.agents.catalogue import RESERVED_NAMES, USER_AGENTS, find_agent, list_agents
from agentlab.agents.model.providers import check_model
from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import write_output


def write_starter(name: str, model: str, base_url: str | None) -> list[Path]:
    """The agent file, and a copy of the bundled instructions. Nothing is overwritten."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name) or name in RESERVED_NAMES:
        raise BadInput(
            "invalid_agent",
            f"{name[:80]!r} cannot name a new agent.",
            "Use letters, digits, - and _, and not the name of a bundled one.",
        )
    check_model(model)
    bundled = find_agent(None, model=model, base_url=base_url)
    keys = {"name": name, "model": model, "base_url": base_url, "instructions": f"{name}.md"}
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items() if value
    ]
    contents = {
        USER_AGENTS / f"{name}.toml": "".join(lines),
        USER_AGENTS / f"{name}.md": bundled.instructions,
    }
    for path in contents:
        if path.exists() or path.is_symlink():
            raise BadInput("already_exists", f"{path} already exists.", "Choose another name.")
    if name in [each.name for each in list_agents()]:
        raise BadInput("already_exists", f"An agent is already named {name}.", "Choose another.")
    with suppress(OSError):  # Writing the first file then says what is wrong.
        USER_AGENTS.mkdir(exist_ok=True)
    for path, text in contents.items():
        write_output(path, text.encode())
    return list(contents)
