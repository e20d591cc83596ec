"""pyproject.toml lists what the source imports, within bounds that the pins satisfy."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GROUPS = {"run": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
OFTEN_BREAK = {
    *("anthropic", "fastapi", "genai-prices", "httpx2", "mcp", "openai", "pydantic"),
    *("pydantic-ai-slim", "sqlalchemy", "sse-starlette", "starlette", "typer", "uvicorn"),
}
# The distributions of modules whose top-level name does not tell, or that this Python may lack.
DISTRIBUTIONS = {
    "backports.zstd": "backports-zstd",
    "compression.zstd": "backports-zstd",
    "google.protobuf": "protobuf",
    "opentelemetry.exporter": "opentelemetry-exporter-otlp-proto-common",
    "opentelemetry.proto": "opentelemetry-proto",
    "opentelemetry.sdk": "opentelemetry-sdk",
    "opentelemetry.trace": "opentelemetry-api",
}


def requirements(*groups):
    listed = (Requirement(line) for group in groups for line in GROUPS[group])
    return [each for each in listed if each.name != "agentlab-workbench"]


def name_of(requirement):
    return canonicalize_name(requirement.name)


def pins(file):
    lines = (ROOT / "requirements" / file).read_text().splitlines()
    return [tuple(line.split()[0].split("==")) for line in lines if not line.startswith("#")]


def imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.parametrize("requirement", requirements(*GROUPS), ids=name_of)
def test_a_dependency_is_bounded(requirement):
    operators = {each.operator for each in requirement.specifier}

    assert ">=" in operators
    assert "<" in operators or name_of(requirement) not in OFTEN_BREAK


@pytest.mark.parametrize(("file", "groups"), [("run.txt", ["run"]), ("dev.txt", list(GROUPS))])
def test_every_dependency_is_pinned_within_its_bounds(file, groups):
    pinned = pins(file)

    for requirement in requirements(*groups):
        versions = [version for name, version in pinned if name == name_of(requirement)]
        assert versions, f"{requirement} is not pinned. Run scripts/pin."
        assert all(map(requirement.specifier.contains, versions)), (requirement, versions)


def test_the_dependencies_are_exactly_what_the_source_imports():
    installed, imported = packages_distributions(), set()
    for module in set(imported_modules()):
        top, *rest = module.split(".")
        if named := DISTRIBUTIONS.get(".".join([top, *rest[:1]])):
            imported.add(named)
        elif top != "agentlab" and top not in sys.stdlib_module_names:
            imported.update(map(canonicalize_name, installed.get(top, [top])))

    assert imported == set(map(name_of, requirements(*GROUPS.keys() - {"dev"})))
