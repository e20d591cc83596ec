"""Maintain a lab: open it, check it, prune it, give the space back, back it up and restore it."""

LOCK = "upkeep"
"""They take turns, so that no prune removes a capture that a backup's dump names."""
