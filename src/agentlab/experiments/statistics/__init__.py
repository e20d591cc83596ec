"""Tests and intervals over counts of passes. docs/reference/statistics.md gives the methods."""
