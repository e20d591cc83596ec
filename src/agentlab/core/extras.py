"""The optional parts of an install, and how a user gets one that is missing."""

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
    """`purpose` opens the message, as in "Sending traces"."""
    if not has_extra(name):
        raise BadInput(
            "missing_extra",
            f"{purpose} needs the `{name}` extra, which is not installed.",
            f"In Agent Lab's checkout, run: pip install '.[{name}]' "
            "(or `scripts/install dev`, if you use scripts/lab).",
        )
