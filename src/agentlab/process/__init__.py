"""Running other people's programs: their files, environment, output and end."""
