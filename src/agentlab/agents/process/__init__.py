"""Run a user's program as an agent: a command, or a Python function in its own process."""
