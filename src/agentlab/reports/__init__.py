"""Reading sealed runs: reports, exports, verification and traces."""
