"""Read sealed runs as reports, exports and traces, and verify exports."""
