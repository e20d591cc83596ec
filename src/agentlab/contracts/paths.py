"""Patterns for the paths of requests, in which `*` stands for any text."""

EVERY_PATH = "*"


def path_fits(pattern: str, path: str) -> bool:
    """A pattern with no query fits whatever query the path has."""
    if "?" not in pattern:
        path = path.partition("?")[0]
    if "*" not in pattern:
        return path == pattern
    first, *middle, last = pattern.split("*")
    at = len(first)
    for part in middle:
        if (found := path.find(part, at)) < 0:
            return False
        at = found + len(part)
    return path.startswith(first) and path.endswith(last) and len(path) - len(last) >= at
