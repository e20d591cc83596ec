"""The programs that `agentlab agent new` copies out. Each is whole, and meant to be replaced."""
