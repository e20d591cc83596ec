"""The flows world: an agent builds and repairs a workflow, which is judged by running it."""
