"""The proxy that stands between a user's agent and its own HTTP services."""
