"""The tap: a loopback proxy that meters a program's model calls and changes none of them."""
