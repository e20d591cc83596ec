"""The scripted agents' files. Each asks for a model of its own name, so the provider knows it."""

import json
import shutil
from pathlib import Path

from benchmarks.chaos.provider import PRICE

CASE = "missing-config"
_PROGRAM = Path(__file__).with_name("program.py")


def write_agents(folder, kinds, url, mark):
    """A kind is a protocol, `command` or `isolated`. `mark` is in each program's command line."""
    names = [f"{kind}-{number}" for number, kind in enumerate(kinds, start=1)]
    for name, kind in zip(names, kinds, strict=True):
        (own := folder / "agents" / name).mkdir(parents=True)
        keys = {"name": name, **{f"price.{part}": usd for part, usd in PRICE.items()}}
        if kind in ("command", "isolated"):
            shutil.copy(_PROGRAM, own)
            keys |= {
                "command": ["{python}", "-S", _PROGRAM.name, name, mark],
                "tap.upstream": url,
                "tap.variable": "MODEL_URL",
            }
            keys |= {"isolate": True} if kind == "isolated" else {"env": ["CHAOS_DIARY"]}
        else:
            keys |= {"model": f"{kind}:{name}", "base_url": url}
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (own / "agent.toml").write_text("".join(lines))
    return names
