"""Detect a candidate that tries to read the answers. The sandbox blocks that, but silently."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agentlab.process.sources import parse_python
from agentlab.repairs.target import Target, text_of
from agentlab.runner.tamper_guard import guarded_folders

_CASES = (
    r"""['"/]scenarios/|/ ?['"]?scenarios\b|\bscenarios/\S*(\.toml|\*)"""
    r"""|\b(Path|join|joinpath|walk|listdir|scandir)\(.{0,200}['"]scenarios['"]"""
)
_CHECKS = r"""\bagentlab([./]|['"]?(, | / )['"]| import (\w+, )*)(cases|checks|worlds)\b"""
_HOME = r"\bAGENTLAB_(HOME|DATABASE_URL|SIGNING_KEY_FILE)\b"


def find_answer_leak(target: Target, before: bytes, after: bytes, home: Path) -> str | None:
    """Return why a candidate is rejected for naming the answers, unless the baseline does too."""
    old, new = _code(target, before), _code(target, after)
    for what, pattern in _forbidden(target, home):
        if re.search(pattern, new) and not re.search(pattern, old):
            return (
                f"It reaches for {what}, which no agent may read or change. "
                "That rejects it, however well it does."
            )
    return None


def _forbidden(target: Target, home: Path) -> Iterator[tuple[str, str]]:
    yield "the cases and their expectations", _CASES
    yield "the lab's checks", _CHECKS
    yield "the lab's home", _HOME
    places = {f"the guarded folder {name}/": path for name, path in guarded_folders().items()}
    for what, path in (places | {"the lab's home": home}).items():
        if not target.path.is_relative_to(real := os.path.realpath(path)):
            yield what, rf"({re.escape(real)}|{re.escape(str(path.absolute()))})(?![\w.-])"


def _code(target: Target, content: bytes) -> str:
    """Strip comments and docstrings, which may well say what case a change is for."""
    if target.name.endswith(".py"):
        try:
            return ast.unparse(_WithoutDocstrings().visit(parse_python(content)))
        except (SyntaxError, ValueError, RecursionError):
            pass
    return re.sub(r"(?m)^[ \t]*(#|//).*", "", text_of(content))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node
