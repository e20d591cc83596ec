"""Authored deployments, their logs, and a rollback guarded by a revision."""
