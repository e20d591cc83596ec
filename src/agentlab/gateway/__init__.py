"""Serve an agent's tool calls, and save a receipt for each."""
