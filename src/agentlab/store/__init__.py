"""PostgreSQL, files by hash, and the seals that show neither was rewritten."""
