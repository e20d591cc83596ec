"""Send runs as OpenTelemetry traces, in the GenAI semantic conventions."""
