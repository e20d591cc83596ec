"""Find or fetch PostgreSQL, and run a private server for the lab."""
