"""List the agents in `project/`, and write the files that the lab needs for them."""

import ast
import shutil
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).with_name("project")
_TASKS = {
    "billing": "Refund order A-2.",
    "hotel": "Book the usual room for alice.",
    "warehouse": "Top up the stock of SKU-7.",
}
_PARTS = {"left_of", "refund", "guest", "book", "email", "call", "lacking", "order"}
_CASE = """id = "{0}"
version = 1
title = "{0}"
world = "app"
task = "{1}"

[setup.services.{0}]
command = ["{{python}}", "-S", "../services.py", "{0}", "{{port}}"]
variable = "SERVICE_URL"
"""
_AGENT = """name = "{0}"
folder = ".."
command = ["{{python}}", "-S", "{1}.py", "{2}", "{{task}}"]
"""


@dataclass(frozen=True)
class Subject:
    service: str
    function: str
    rule: str | None
    """The rule that its bug breaks, or None if it is sound."""
    faults_needed: int

    @property
    def name(self):
        return self.function.replace("_", "-")


def subjects():
    for service in _TASKS:
        for node in ast.parse((PROJECT / f"{service}.py").read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name not in _PARTS:
                rule, two, _ = (ast.get_docstring(node) or "").partition(", with two faults")
                yield Subject(service, node.name, rule or None, 1 + bool(two))


def write_project(folder):
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    for name in ("agents", "scenarios"):
        (folder / name).mkdir(exist_ok=True)
    for service, task in _TASKS.items():
        state = "" if service == "warehouse" else 'state = "/state"\n'
        (folder / f"scenarios/{service}.toml").write_text(_CASE.format(service, task) + state)
    for each in subjects():
        text = _AGENT.format(each.name, each.service, each.function)
        (folder / f"agents/{each.name}.toml").write_text(text)
