"""Asking a model for candidates."""
