"""The app world: the user's unchanged agent, against its own services."""
