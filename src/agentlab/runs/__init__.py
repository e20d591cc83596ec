"""The life of a run: admit, start, drive, finish, assess and export."""
