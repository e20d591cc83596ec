"""Frozen recordings of incidents: recording, verifying and paging them."""
