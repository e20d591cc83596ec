"""The worlds that agents work in, each with its tools, state, checks and rule-based agents."""
