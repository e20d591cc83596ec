"""Results from other harnesses, read for `experiment analyze`."""
