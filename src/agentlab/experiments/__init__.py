"""Plan and run experiments over agents, cases and repeats, and compare the agents."""
