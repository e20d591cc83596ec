"""Looking after a lab's data: pruning it, giving the space back, backing it up, restoring it."""

LOCK = "upkeep"
"""They take turns, so that no prune removes a capture that a backup's dump names."""
