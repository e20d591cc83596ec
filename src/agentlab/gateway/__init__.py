"""The one door between an agent and its tools, where receipts are written."""
