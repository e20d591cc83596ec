"""Record, import, verify and page captures, which are frozen recordings of incidents."""
