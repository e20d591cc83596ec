"""Repairs: from a failed run to a change that earned its promotion."""
