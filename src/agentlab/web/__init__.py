"""The workbench: pages and routes that present saved runs and admit jobs."""
