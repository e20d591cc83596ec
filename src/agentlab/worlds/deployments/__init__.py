"""The deployments world: logs and alerts, a guarded rollback, incidents and a pager."""
