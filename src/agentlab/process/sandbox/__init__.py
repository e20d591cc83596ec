"""Running a program or a script in isolation, with bubblewrap or Docker."""
