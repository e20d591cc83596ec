"""The agentlab-worker command."""
