"""The live world: an agent repairs a running copy of Daily, the bundled application."""
