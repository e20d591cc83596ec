"""What the command line and the Python API print for a person."""
