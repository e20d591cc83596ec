"""Run inside a worker's container: the scripted model, on that container's loopback.

A worker that is cut off therefore still gets replies. It prints each request, and takes the lines
`hold` and `release`.
"""

import json
import os
import sys
import threading
import time
from dataclasses import asdict

from benchmarks.chaos.provider import Provider
from tests.support.model_server import ModelServer

PORT = 8999


def main():
    flowing = threading.Event()
    printing = threading.Lock()

    def tell(**news):
        with printing:
            print(json.dumps({"cpu": time.process_time(), **news}), flush=True)

    def hear(heard):
        tell(heard=asdict(heard), held=not flowing.is_set())
        flowing.wait()

    with ModelServer(Provider(0, hear), port=PORT):
        flowing.set()
        tell()
        for line in sys.stdin:
            (flowing.clear if line.strip() == "hold" else flowing.set)()
    os._exit(0)


if __name__ == "__main__":
    main()
