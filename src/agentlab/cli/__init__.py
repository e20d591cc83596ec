"""The agentlab command: parse, call, present."""
