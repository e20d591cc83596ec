"""Cases and suites, loaded from data and validated."""
