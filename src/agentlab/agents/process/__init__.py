"""Agents that are somebody else's program: a command, or a Python function in its own process."""
