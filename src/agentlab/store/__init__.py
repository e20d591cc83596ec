"""Store runs in PostgreSQL and files by hash, with seals that show any later change."""
