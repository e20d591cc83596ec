"""A case's own Python, up to the moment when the case is loaded."""

import subprocess
import sys
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case, read_catalogue
from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput

CASE = "lost-refund.toml"
DOCSTRING = '"""List every order, with what has been refunded so far."""'


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("shop.py", "class Order(Data):", "class Order(Data)", "shop.py, line 6: SyntaxError"),
        ("shop.py", "class Order", "import habits\nclass Order", "line 6: No module named"),
        ("shop.py", "class Order", "raise SystemExit(0)\nclass Order", "line 6: SystemExit"),
        ("shop.py", "Shop(SimpleWorld)", "Shop", "must extend SimpleWorld"),
        ("shop.py", DOCSTRING, "", "shop.py, line 20: list_orders needs a docstring"),
        ("shop.py", "order_id: str", "order_id", "line 25: refund needs a name and a type"),
        ("shop.py", "order_id: str", "order_id: 'Absent'", "line 25: NameError"),
        ("shop.py", "def refund", "async def refund", "must not be async"),
        ("shop.py", "def check", "def judge", "needs a `check` method"),
        ("shop.py", ", expect: Expect", "", "line 34: check must take (self, run, expect)"),
        ("habits.py", "@check(version=1)\n", "", "habits.py, line 8: looks_before_retrying must"),
        ("habits.py", "@check(version=1)", "@check", "habits.py, line 8: TypeError"),
        (CASE, "shop.py:Shop", "shop.py:Store", "shop.py defines no Store"),
        (CASE, "shop.py:Shop", "store.py:Shop", "store.py: No such file"),
        (CASE, "shop.py:Shop", "shop.py", "or FILE.py:CLASS"),
        (CASE, "shop.py:Shop", "os:system", "or FILE.py:CLASS"),
        (CASE, "habits.py:looks", "looks", "is not installed"),
        (CASE, "cents = 1500", "cost = 1500", "`setup.orders.1.cents` is missing"),
        (CASE, "refunds =", "refund =", "`expect.refund` is not a known key"),
        (CASE, '"done"', '"paid"', "must be one of done, not_done"),
        (CASE, '"list_orders"', '"orders"', "that world has list_orders, refund"),
        (CASE, "version = 1", 'version = 1\ncode = {"shop.py" = ""}', "`code` is not a known"),
    ],
)
def test_a_mistake_is_bad_input_that_says_where_it_is(edit, file, old, new, said):
    edit(file, old, new)

    with pytest.raises(BadInput) as refused:
        load_case("lost-refund")

    assert said in refused.value.message


def test_only_files_that_a_case_names_are_run(edit):
    Path("scenarios/server.py").write_text("open('ran', 'w')")

    assert set(read_catalogue().load_all()["lost-refund"].code) == {"shop.py", "habits.py"}
    assert not Path("ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_case(edit, encoding):
    clean, path = load_case("lost-refund"), Path("scenarios/shop.py")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))

    assert load_case("lost-refund") == clean


def test_a_case_without_python_is_stored_without_its_keys():
    assert not {"checks", "code"} & load_case("missing-config").model_dump().keys()


def test_the_code_is_part_of_a_cases_hash(edit):
    before = canonical(load_case("lost-refund"))
    edit("habits.py", "504", "503")

    assert canonical(load_case("lost-refund")) != before


def test_nothing_is_imported_before_it_is_used():
    program = """
import sys, agentlab
assert [name for name in sys.modules if name.startswith(("agentlab.", "pydantic"))] == []
from agentlab.cases.catalogue import load_case
load_case("missing-config")
print(*{name.split(".")[2] for name in sys.modules if name.startswith("agentlab.worlds.")})
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "deployments" in loaded
    assert not {"live", "mcp", "recording"} & set(loaded)
