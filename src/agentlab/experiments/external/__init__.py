"""Read the results of other harnesses for `experiment analyze`."""
