"""A trial in the workbench."""
