"""Write the files of a new agent, for its author to edit."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from agentlab.catalogue.agents import (
    RESERVED_NAMES,
    SAMPLE_FOLDER,
    USER_AGENTS,
    find_agent,
    list_agents,
)
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, write_output
from agentlab.llm.providers import check_model

_RUNS = {"command": '["{python}", "agent.py"]', "python": '"agent:run"'}
_OPTIONS = """\
description = "A rule-based starter."
# files = ["prompts/**"]      # what else belongs to its version
# env = ["OPENAI_API_KEY"]    # variables to pass on
# answer = "stdout"           # if it prints its answer

# [tap]                       # to meter a model that `env` names no key or address for
# upstream = "http://127.0.0.1:8080/v1"
# variable = "MODEL_URL"
"""
_APP_FILES = ("adapter.py", "app.py", "assistants.py", "index.html")
_APP = """\
name = "{name}"
description = "{description}"
browser = "adapter:Chat"
files = ["app.py", "assistants.py", "index.html"]
"""
_LIVE = """\
env = ["OPENAI_API_KEY"]

[app]
live = true
model = "gpt-6.1-terra"
# check_seconds = 180

[tap]
upstream = "https://api.openai.com/v1"
variable = "OPENAI_BASE_URL"

# [limits]
# tokens = 250_000
"""


def write_starter(name: str, model: str, base_url: str | None) -> list[Path]:
    """Write a model agent's file, and a copy of the bundled instructions."""
    _check_name(name)
    check_model(model)
    bundled = find_agent(None, model=model, base_url=base_url)
    keys = {"name": name, "model": model, "base_url": base_url, "instructions": f"{name}.md"}
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items() if value
    ]
    contents = {f"{name}.toml": "".join(lines), f"{name}.md": bundled.instructions}
    return _write(name, USER_AGENTS, contents)


def write_program(name: str, kind: Literal["command", "python"]) -> list[Path]:
    """Write a working program, in a folder of its own, since it will grow more files."""
    _check_name(name)
    contents = {
        "agent.toml": f'name = "{name}"\n{kind} = {_RUNS[kind]}\n{_OPTIONS}',
        "agent.py": read_text(Path(__file__).with_name("starters") / f"{kind}.py"),
    }
    return _write(name, USER_AGENTS / name, contents)


def write_app(name: str) -> list[Path]:
    """Write a copy of the sample app and its adapter, with an agent file for each of its modes."""
    _check_name(name)
    live = _APP.format(name=f"{name}-live", description="A chat app, on a real model.")
    contents = {
        "agent.toml": _APP.format(name=name, description="A chat app, rule-based: no model."),
        **{file: read_text(SAMPLE_FOLDER / file) for file in _APP_FILES},
        "live.toml": live + _LIVE,
    }
    return _write(name, USER_AGENTS / name, contents)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name) or name in RESERVED_NAMES:
        raise BadInput(
            "invalid_agent",
            f"{name[:80]!r} cannot name a new agent.",
            "Use letters, digits, - and _, and not the name of a bundled one.",
        )


def _write(name: str, folder: Path, contents: dict[str, str]) -> list[Path]:
    """Write a new agent's files, unless any of them, or an agent of that name, exists."""
    paths = [folder / file for file in contents]
    for path in filter(os.path.lexists, paths):
        raise BadInput("already_exists", f"{path} already exists.", "Choose another name.")
    if name in [each.name for each in list_agents()]:
        raise BadInput("already_exists", f"An agent is already named {name}.", "Choose another.")
    with suppress(OSError):  # Writing the first file then says what is wrong.
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in zip(paths, contents.values(), strict=True):
        write_output(path, text.encode())
    return paths
