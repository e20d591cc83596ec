"""`agentlab trial`."""
