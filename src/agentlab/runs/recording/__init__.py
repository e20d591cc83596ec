"""Recording a capture as a job: what may be picked, the job itself, and clearing up after it."""
