"""The things under test. Nothing here can see an expectation."""
