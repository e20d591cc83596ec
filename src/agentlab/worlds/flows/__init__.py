"""The flows world: an agent builds and mends a workflow, which is judged by running it."""
