"""Worlds and checks that users write: loading them, and answering for their mistakes."""
