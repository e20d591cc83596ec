"""`python -m agentlab`."""

from agentlab.cli.main import main

main()
