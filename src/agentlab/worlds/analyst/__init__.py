"""The analyst world: a database, a sandbox, and a report that is judged by its contents."""
