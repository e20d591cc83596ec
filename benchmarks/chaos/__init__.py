"""SIGKILL the lab's processes during an experiment, and hold what it saved against witnesses."""
