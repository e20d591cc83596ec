"""Parsing somebody's Python, from any thread and without its warnings."""

import ast
import threading
import warnings

# Python 3.11's parser fails with SystemError when two threads are in it at once.
_PARSER = threading.Lock()


def parse_python(source: bytes) -> ast.Module:
    """Raises SyntaxError, whatever makes it unfit."""
    try:
        with _PARSER, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError):
        raise SyntaxError("it cannot be parsed") from None
