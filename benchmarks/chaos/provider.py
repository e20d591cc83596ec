"""A scripted model that solves `missing-config` in three calls, and notes all that it hears."""

import json
import random
import re
import threading
import time
import uuid
from dataclasses import dataclass

from tests.support.investigators import right_answer
from tests.support.model_server import Usage, call, reply

PRICE = {"input": 1.0, "output": 4.0}
_READS = ("A", "B")
_NONCE = re.compile(r"nonce-[0-9a-f]{32}")


@dataclass(frozen=True)
class Delivery:
    """A tool's reply, as someone outside the lab had it. `key` is a run's ID or a nonce in it."""

    witness: str
    key: str
    input: dict
    body: dict


@dataclass(frozen=True)
class Heard:
    """One request. Its reply carries `nonce`, and its history carried the `earlier` ones."""

    at: float
    agent: str
    nonce: str
    earlier: list[str]
    results: list[tuple[dict, dict]]
    usd: float

    @property
    def call(self):
        return len(self.earlier) + 1

    @property
    def is_last(self):
        return self.call > len(_READS)

    @property
    def deliveries(self):
        return [Delivery("provider", self.earlier[0], *each) for each in self.results[-1:]]


class Provider:
    """A step for a ModelServer. It never fails, so the lab has no reason to ask anything twice."""

    def __init__(self, seed, hear):
        """`hear` is given each request before its reply, and may hold it back."""
        self._random, self._lock, self._hear = random.Random(seed), threading.Lock(), hear

    def __call__(self, request):
        with self._lock:
            # A count that fell as the conversation grew would mean dropped messages.
            read = 1000 * len(request.results) + self._random.randrange(100, 1000)
            usage = Usage(read, self._random.randrange(10, 200))
            thinking = self._random.uniform(0, 0.1)
        given = [each.arguments for each in request.calls]
        inputs = [json.loads(each) if isinstance(each, str) else each for each in given]
        heard = Heard(
            at=time.time(),
            agent=request.body["model"],
            nonce=f"nonce-{uuid.uuid4().hex}",
            earlier=_NONCE.findall(json.dumps(request.body)),
            results=list(zip(inputs, request.results, strict=True)),
            usd=(usage.input * PRICE["input"] + usage.output * PRICE["output"]) / 1e6,
        )
        self._hear(heard)
        time.sleep(thinking)
        if heard.is_last:
            step = call("submit_answer", answer_from(request.results[-1]))
        else:
            step = call("get_logs", {"deploymentId": _READS[heard.call - 1]})
        return reply(heard.nonce, step, usage=usage)


def answer_from(page):
    return right_answer([log["id"] for log in page.get("logs", []) if log["level"] == "error"])
