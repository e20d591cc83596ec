"""The models, events, errors and settings that every other package shares."""
