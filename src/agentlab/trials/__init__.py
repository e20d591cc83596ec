"""Trials that a person drives: starting, verifying, continuing, and what each run cost."""
