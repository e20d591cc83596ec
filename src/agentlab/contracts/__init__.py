"""Models, interfaces and errors shared by every other package."""
