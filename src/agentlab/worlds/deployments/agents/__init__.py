"""Rule-based agents for the two kinds of case in the deployments world."""
