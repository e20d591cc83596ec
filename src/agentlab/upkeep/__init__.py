"""Looking after a lab's data: pruning it, giving the space back, backing it up, restoring it."""
