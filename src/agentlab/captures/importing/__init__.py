"""Make a capture from a user's own log and HAR files."""
