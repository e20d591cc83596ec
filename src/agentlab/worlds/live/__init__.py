"""The live world: an agent works on Daily while it really runs, and really is broken."""
