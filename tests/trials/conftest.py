import shutil
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case

SHOP = Path(__file__).parents[2] / "examples/refunds/scenarios/shop.py"
CASE = """
id = "two-refunds"
version = 1
title = "Two refunds, one after the other"
world = "shop.py:Shop"
task = "Refund A."
tools = ["list_orders", "refund"]
setup.orders = [{ id = "A", cents = 5 }, { id = "Café", cents = 7 }]
expect.refunds = { A = 5 }

[[stages]]
task = "Now refund the café."
expect.refunds = { A = 5, "Café" = 7 }
"""


@pytest.fixture
def staged():
    Path("scenarios").mkdir()
    shutil.copy(SHOP, "scenarios")
    Path("scenarios/two-refunds.toml").write_text(CASE, encoding="utf-8")
    return load_case("two-refunds")
