"""Copies of the sample app in ./agents, changed as a user would change them."""

import csv
import json
from pathlib import Path

from agentlab.catalogue.starter import write_app
from tests.support.model_server import call, reply

CASE = "orders-summary"
KEY = "sk-proj-Zq81mVx0LrT4wYb7NcD2"
MODEL = 'env = ["OPENAI_API_KEY"]\n[app]\nlive = true\nmodel = "scripted"\n'


def own_app(tables="", adapter="pass", name="mine"):
    """`tables` is more of its agent file, and `adapter` the body of a subclass of the sample's."""
    folder = write_app(name)[0].parent
    file = Path(folder, "agent.toml")
    file.write_text(file.read_text().replace("adapter:Chat", "own:Own") + tables)
    body = "".join(f"    {line}\n" for line in adapter.strip().splitlines())
    imports = "import asyncio, os, sys\nfrom pathlib import Path\nfrom adapter import Chat\n"
    Path(folder, "own.py").write_text(f"{imports}class Own(Chat):\n{body}")
    return name


def tap(url="http://127.0.0.1:9/v1"):
    return f'[tap]\nupstream = "{url}"\nvariable = "OPENAI_BASE_URL"\n'


def summarising(saying="Done."):
    """A scripted model's three turns for each task. It knows only what the app's tools return."""

    def write(name, summarise):
        def step(request):
            rows = list(csv.DictReader(request.results[-1]["result"].splitlines()))
            content = json.dumps(summarise(rows))
            return reply(call("write_file", {"name": name, "content": content}))

        return [reply(call("read_file", {"name": "orders.csv"})), step, reply(saying)]

    return [*write("summary.json", summary_of), *write("summary-east.json", east_of)]


def summary_of(rows):
    regions = {row["region"]: _worth(rows, row["region"]) for row in rows}
    return {"centsByRegion": regions, "orders": len(rows), "totalCents": sum(regions.values())}


def east_of(rows):
    count = [row["region"] for row in rows].count("East")
    return {"region": "East", "orders": count, "totalCents": _worth(rows, "East")}


def _worth(rows, region):
    return sum(
        int(r["quantity"]) * int(r["unit_price_cents"]) for r in rows if r["region"] == region
    )
