"""Trials that a person works in: start, verify and continue them, and report their costs."""
