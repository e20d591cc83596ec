"""Rule-based agents. They use only the public tools, and never know which case they are in."""
