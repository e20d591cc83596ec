"""From a report's tables to its bundle of files, and back."""
