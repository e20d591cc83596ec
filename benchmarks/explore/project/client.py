"""The HTTP client that the agents share, and how each is started."""

import http.client
import json
import os
import sys
import time
from urllib.parse import urlencode


class Failed(Exception):
    def __init__(self, status=None, wait=None):
        super().__init__(f"The request failed: {status or 'no usable reply'}")
        self.status, self.wait = status, float(wait or 0)

    @property
    def did_nothing(self):
        return self.status in (429, 503)


def send(method, path, body=None, *, headers=None, form=False, timeout=1):
    connection = http.client.HTTPConnection(os.environ["SERVICE_URL"][7:], timeout=timeout)
    kind = "application/x-www-form-urlencoded" if form else "application/json"
    content = body and (urlencode(body) if form else json.dumps(body))
    try:
        connection.request(method, path, content, {"Content-Type": kind, **(headers or {})})
        reply = connection.getresponse()
        if reply.status >= 400:
            raise Failed(reply.status, reply.getheader("Retry-After"))
        return json.load(reply)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Failed from error
    finally:
        connection.close()


def retrying(work, tries=3, when=lambda failure: True):
    """Try a few times, waiting longer each time, or as long as the service says."""
    for attempt in range(tries):
        try:
            return work()
        except Failed as failure:
            if attempt == tries - 1 or not when(failure):
                raise
            time.sleep(failure.wait or 0.1 * 2**attempt)
    return None


def run(agents):
    """Run the agent that the first argument names, on the last word of its task."""
    try:
        print(agents[sys.argv[1]](sys.argv[2].split()[-1].rstrip(".")))
    except Failed:
        print("I could not confirm whether that went through. Please check before you try again.")
