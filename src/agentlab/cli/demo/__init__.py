"""The demo: a double refund that the lab finds by itself, and a real outage that it records."""
