"""Recording a real outage of a stack, and cleaning up after a recorder that was killed."""
