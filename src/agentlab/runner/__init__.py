"""Jobs and workers: starting, executing, metering, judging and sealing runs."""
