"""A scripted model's step that allows so many requests a second, and answers the rest with 429."""

import threading
import time

from tests.support.model_server import error


class Rationed:
    """A bucket that holds a second's worth. `served` and `refused` hold each request's time."""

    def __init__(self, step, per_second):
        self._step, self._rate, self._lock = step, per_second, threading.Lock()
        self._left, self._at = per_second, time.monotonic()
        self.served, self.refused = [], []

    def __call__(self, request):
        with self._lock:
            now = time.monotonic()
            self._left = min(self._rate, self._left + (now - self._at) * self._rate)
            self._at, allowed = now, self._left >= 1
            self._left -= allowed
            (self.served if allowed else self.refused).append(now)
        if allowed:
            return self._step(request)
        return error(429, "Rate limit reached", headers={"Retry-After": "1"})
