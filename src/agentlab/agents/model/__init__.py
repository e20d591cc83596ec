"""The agent that is a model: its providers, one metered client and the loop around it."""
