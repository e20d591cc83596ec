"""Running a stack on a Docker engine."""
