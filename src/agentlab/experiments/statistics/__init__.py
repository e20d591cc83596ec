"""Tests and intervals over counts of passes. docs/statistics.md gives the methods."""
