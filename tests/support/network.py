"""Keeps tests that change this machine's networks apart from tests that drive a browser.

A Docker network is a new interface on the host. Chromium notices one coming or going, and fails
whatever it is loading with ERR_NETWORK_CHANGED, even on loopback.
"""

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

# One for the machine, since test processes and checkouts all share its interfaces.
_LOCK = Path(tempfile.gettempdir()) / f"agentlab-tests-{os.getuid()}-network.lock"


def steady_network():
    """Any number of holders at once."""
    return _held(fcntl.LOCK_SH)


def changing_network():
    return _held(fcntl.LOCK_EX)


@contextmanager
def _held(mode):
    with _LOCK.open("a") as file:
        fcntl.flock(file, mode)
        yield
