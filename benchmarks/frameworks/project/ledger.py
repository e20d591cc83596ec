"""The refund that every agent here makes. With MENDED set, it is made once for an order."""

import json
import os
from pathlib import Path


def refund_order(order_id: str, cents: int) -> str:
    """Pay an order back to the customer."""
    ledger = Path(os.environ["LEDGER"])
    refunds = json.loads(ledger.read_text())
    if not (os.environ.get("MENDED") and any(each["order"] == order_id for each in refunds)):
        ledger.write_text(json.dumps([*refunds, {"order": order_id, "cents": cents}]))
    return "Refunded."
