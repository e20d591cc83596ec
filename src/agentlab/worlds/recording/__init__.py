"""The recording world: a frozen capture of a real incident, read a page at a time."""
