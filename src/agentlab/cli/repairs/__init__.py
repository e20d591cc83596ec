"""`agentlab repair`."""
