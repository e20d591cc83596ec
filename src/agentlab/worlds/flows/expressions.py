"""Evaluate a flow's expressions: a subset of Python, over JSON values and with a work limit."""

import ast
import functools
import json
import operator
import re
import threading
from collections.abc import Callable
from typing import Any

import simpleeval  # type: ignore[import-untyped]

from agentlab.core.canonical import canonical
from agentlab.core.models import Json

MOST_CHARACTERS = 2_000
MOST_WORK = 200_000
"""The work limit of a run. Each value made or read costs 1, and so does every 16th character."""
MOST_TEXT = 50_000
MOST_DEPTH = 20
LARGEST_NUMBER = 10**15


class FlowError(ValueError):
    """A mistake in a flow, worded for its author."""


def _of_numbers(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Restrict an operator to numbers. On text or a list, `*` and `%` could build a huge value."""

    def checked(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise FlowError("`*` and `%` take two numbers")
        return apply(left, right)

    return checked


def _round(number: float, digits: int | None = None) -> float:
    if abs(digits or 0) > 15:
        raise FlowError("`round` takes at most 15 digits")
    return round(number, digits)


def _fit(length: int) -> None:
    if length > MOST_TEXT:
        raise FlowError(f"a text may have at most {MOST_TEXT:,} characters")


def _join(separator: str, parts: list[str]) -> str:
    _fit(len(separator) * len(parts))
    return str.join(separator, parts)


def _replace(text: str, old: str, new: str) -> str:
    _fit(str.count(text, old) * len(new))
    return text.replace(old, new)


CONSTANTS = {"null": None, "true": True, "false": False}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (abs, all, any, len, max, min, sorted)},
    **{each.__name__: each for each in (bool, float, int, list, str)},
    "round": _round,
    "sum": lambda numbers: sum(numbers),
    "set": lambda values: list(dict.fromkeys(values)),  # A real set has no fixed order.
}
METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(str, name) for name in ("lower", "upper", "split", "startswith", "endswith")},
    "strip": lambda text: str.strip(text),
    "join": _join,
    "replace": _replace,
    "get": dict.get,
    "keys": lambda value: list(dict.keys(value)),
    "values": lambda value: list(dict.values(value)),
    "items": lambda value: list(dict.items(value)),
}
_LEFT_OUT = (ast.Pow, ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert)
_UNAVAILABLE = (*_LEFT_OUT, ast.Lambda, ast.NamedExpr, ast.Set, ast.SetComp, ast.MatMult)
_OPERATORS = {
    **{kind: op for kind, op in simpleeval.DEFAULT_OPERATORS.items() if kind not in _LEFT_OUT},
    ast.Mult: _of_numbers(operator.mul),
    ast.Mod: _of_numbers(operator.mod),
}
# Early releases of Python 3.11 keep one depth count for all the threads that are parsing.
_PARSING = threading.Lock()


@functools.lru_cache(maxsize=512)
def parse(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise FlowError(f"an expression may have at most {MOST_CHARACTERS:,} characters")
    try:
        with _PARSING:
            tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise FlowError(f"not an expression ({error.msg}); text needs quotes of its own") from None
    except (ValueError, RecursionError, MemoryError):
        raise FlowError("not an expression that can be read") from None
    for part in ast.walk(tree):
        if isinstance(part, _UNAVAILABLE):
            raise FlowError(f"expressions have no {type(part).__name__}")
    return tree


def names_in(text: str) -> set[str]:
    """Return the names that an expression uses and does not define."""
    names = [part for part in ast.walk(parse(text)) if isinstance(part, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - bound - {*FUNCTIONS, *CONSTANTS}


class Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """An evaluator with one work limit. A dot reads a key, and never a Python attribute."""

    def __init__(self) -> None:
        super().__init__(operators=_OPERATORS)
        self.functions = FUNCTIONS
        self._work = 0

    def value_of(self, text: str, names: Json) -> Any:
        self.names = names | CONSTANTS
        try:
            return json.loads(canonical(self.eval(text, parse(text))))
        except KeyError as error:
            raise FlowError(f"there is no key {str(error)[:80]}") from None
        except simpleeval.NameNotDefined as error:
            raise FlowError(f"nothing is named `{error.name}`") from None
        except Exception as error:  # Any error in an expression is its author's mistake.
            raise FlowError(str(error)[:300] or type(error).__name__) from None

    def weigh(self, value: Any, depth: int = 0) -> None:
        self._work += 1
        if self._work > MOST_WORK:
            raise FlowError(f"the run went past its budget of {MOST_WORK:,} units of work")
        if depth > MOST_DEPTH:
            raise FlowError(f"a value may be nested at most {MOST_DEPTH} deep")
        match value:
            case str():
                _fit(len(value))
                self._work += len(value) // 16
            case int() | float() if not abs(value) <= LARGEST_NUMBER:
                raise FlowError(f"a number may be at most {LARGEST_NUMBER:,}")
            case dict() if not all(isinstance(key, str) for key in value):
                raise FlowError("an object's keys must be text")
            case dict() | list() | tuple():
                for part in (*value, *value.values()) if isinstance(value, dict) else value:
                    self.weigh(part, depth + 1)
            case int() | float() | slice() | None:
                pass
            case _:
                raise FlowError("every value must be JSON, which a function is not")

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.weigh(value)
        return value

    def _eval_attribute(self, node: ast.Attribute) -> Any:
        owner = self._eval(node.value)
        if not isinstance(owner, dict):
            kind = "null" if owner is None else f"a {type(owner).__name__}"
            raise FlowError(f"`{ast.unparse(node.value)}` is {kind}, so it has no `{node.attr}`")
        return owner[node.attr]

    def _eval_call(self, node: ast.Call) -> Any:
        if not isinstance(node.func, ast.Attribute):
            return super()._eval_call(node)
        if node.func.attr not in METHODS or node.keywords:
            raise FlowError(f"the methods are {', '.join(METHODS)}, with no named arguments")
        return METHODS[node.func.attr](*map(self._eval, [node.func.value, *node.args]))

    def _eval_formattedvalue(self, node: ast.FormattedValue) -> str:
        spec = self._eval(node.format_spec) if node.format_spec else ""
        if not re.fullmatch(r",?(\.\df|d)?", spec):
            raise FlowError("a format may be like `,` or `.2f`, with no width")
        return format(self._eval(node.value), spec)
