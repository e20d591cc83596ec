"""A long benchmark's progress, on stderr."""

import sys
import time

_PAUSE_SECONDS = 10


class Progress:
    def __init__(self):
        self._began, self._said = time.monotonic(), 0

    @property
    def seconds(self):
        return time.monotonic() - self._began

    def __call__(self, line, often=False):
        """A line that comes `often` is left out if another has just been said."""
        if not often or self.seconds - self._said > _PAUSE_SECONDS:
            self._said = self.seconds
            print(f"{self._said:4.0f} s  {line}", file=sys.stderr)
