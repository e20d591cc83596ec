"""The real Dockerfile and compose.yaml on a real engine, with workers killed and cut off."""
