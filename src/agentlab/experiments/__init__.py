"""Agents by cases by repeats, and the comparison drawn from them."""
