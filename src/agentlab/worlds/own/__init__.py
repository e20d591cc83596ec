"""Load and run the worlds and checks that users write, and report their mistakes."""
