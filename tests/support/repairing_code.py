"""Repairs of programs: a copy of examples/repair, and a small generated suite to try it on."""

import json
import re
import shutil
from pathlib import Path

from agentlab.core.errors import BadInput
from agentlab.core.settings import bundled
from agentlab.process.sandbox.choice import find_sandbox
from tests.support.programs import missing

EXAMPLE = Path(__file__).parents[2] / "examples/repair"
SUITE = "small"
MENDED = ["lost-rollback", "overtaken", "beaten-to-it"]
"""The templates that only the example's guarded candidate gets right."""


def need_a_sandbox():
    try:
        find_sandbox()
    except BadInput as error:
        missing(error.next_step)


def copy_example():
    """The name of its agent."""
    shutil.copytree(EXAMPLE, "repair")
    return "repair/agent.toml"


def write_generated_suite(*, prefix="my-", **splits):
    """Each split lists templates of the operator suite. Their copies are named with `prefix`."""
    operator, folder = bundled("scenarios") / "operator", Path("scenarios", SUITE)
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    table = "[suites]\n"
    for number, (split, templates) in enumerate(splits.items(), start=1):
        ids = [f"{prefix}{name}-{number}" for name in templates]
        table += f'"{SUITE}/{split}" = {json.dumps(ids)}\n'
        for name in templates:
            copy = folder / f"templates/{prefix}{name}.toml"
            shutil.copy(operator / f"templates/{name}.toml", copy)
    shared = (operator / "suite.toml").read_text()
    (folder / "suite.toml").write_text(re.sub(r"(?ms)^\[suites].*?^(?=\[setup])", table, shared))
