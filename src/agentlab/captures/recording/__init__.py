"""Record a real outage of a stack, and clean up after a recorder that was killed."""
