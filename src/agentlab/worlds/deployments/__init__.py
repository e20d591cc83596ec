"""Authored deployments with their logs and alerts, a guarded rollback, incidents and a pager."""
