"""The working programs that `agentlab agent new` copies out for a user to replace."""
