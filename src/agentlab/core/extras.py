"""Check for the optional parts of an install, and say how to get one that is missing."""

import importlib.util

from agentlab.core.errors import BadInput

_MODULES = {
    "analyst": ("openpyxl", "vl_convert"),
    "browser": ("playwright",),
    "otel": ("opentelemetry.exporter.otlp.proto.common", "opentelemetry.sdk"),
}


def has_extra(name: str) -> bool:
    try:
        return all(importlib.util.find_spec(module) for module in _MODULES[name])
    except (ImportError, ValueError):
        return False


def require_extra(name: str, purpose: str) -> None:
    """Raise BadInput if an extra is missing. `purpose`, such as "Sending traces", says why."""
    if not has_extra(name):
        raise BadInput(
            "missing_extra",
            f"{purpose} needs the `{name}` extra, which is not installed.",
            f"In Agent Lab's checkout, run: pip install '.[{name}]' "
            "(or `scripts/install dev`, if you use scripts/lab).",
        )
