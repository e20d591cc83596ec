"""Running other people's programs: their files, their environment and their end."""
