"""The postmortem world: search the logs of a real incident for the revision that caused it."""
