"""Families of tools, the state behind them, and their outcome checks."""
