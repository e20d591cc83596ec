"""The episode that both harnesses run: 6 model calls, and 7 tool calls that return 16 KB each."""

import random

TASK = "Find out why checkouts failed."
INSTRUCTIONS = "You are on call. Read the logs, and then answer."
TOOL = "get_shop_logs"
PAGES = 7
LINES = 50
CALLS_BY_STEP = [[0, 1], [2, 3], [4], [5], [6]]
"""The pages that each model call asks for. The sixth call answers."""
CAUSE = "A certificate expired"
ANSWER = {
    "diagnosis": "The gateway's certificate expired.",
    "evidenceIds": ["log-shop-0001"],
    "uncertainty": "None.",
    "conclusion": CAUSE,
}
_WORDS = ["order", "cart", "upstream", "retry", "pool", "cache", "handled", "customer", "queue"]


def mark(page):
    return f"batch-{page}"


def records(page):
    """As the lab's log tool returns them."""
    rng = random.Random(page)
    for line in range(LINES):
        number = page * LINES + line + 1
        words = " ".join(f"{rng.choice(_WORDS)}={rng.getrandbits(20)}" for _ in range(11))
        said = "certificate expired" if number == 1 else "request served"
        time = f"2026-01-02T03:{page:02}:{line:02}Z"
        yield {
            "kind": "log",
            "id": f"log-shop-{number:04}",
            "service": "shop",
            "stream": None,
            "timestamp": time,
            "level": "info",
            "message": f"{time} INFO {mark(page)} {said} {words}",
        }
