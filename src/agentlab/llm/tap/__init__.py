"""The tap: a loopback proxy that meters a program's model calls."""
