"""Exploring small agents that each have one known bug, beside sound ones."""
