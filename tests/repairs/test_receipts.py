import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.core.canonical import canonical
from agentlab.core.errors import Exit, Tampered
from agentlab.repairs.findings import Receipt
from agentlab.repairs.promotion import promote
from agentlab.repairs.receipts import check_receipt, receipt_bytes, verify_receipt
from tests.support.forging import changed
from tests.support.repairs import sign

GONE = object()
VALUES = st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(max_size=5)


@pytest.fixture
def receipt(lab, held):
    return promote(lab, sign(lab, held).id).receipt


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else ()
    for key, each in enumerate(value) if isinstance(value, list) else inner:
        yield (*path, key), each
        yield from places(each, (*path, key))


def test_any_one_value_changed_or_removed_is_tampering(lab, receipt):
    document = json.loads(receipt_bytes(receipt))
    everywhere = list(places(document))

    def exit_with(path, value):
        parent = altered = copy.deepcopy(document)
        for key in path[:-1]:
            parent = parent[key]
        if value is GONE:
            del parent[path[-1]]
        else:
            parent[path[-1]] = value
        try:
            return verify_receipt(altered, lab.keyring).exit_code
        except Tampered:
            return Exit.TAMPERED

    @settings(max_examples=50)
    @given(st.sampled_from(everywhere), VALUES)
    def any_value(place, new):
        path, old = place
        same = canonical(old) == canonical(new)
        assert exit_with(path, new) == (Exit.OK if same else Exit.TAMPERED)

    assert verify_receipt(document, lab.keyring).exit_code == Exit.OK
    any_value()
    for path, old in everywhere:
        near = f"{old} " if isinstance(old, str) else json.dumps(old)
        assert (exit_with(path, GONE), exit_with(path, near)) == (Exit.TAMPERED,) * 2, path


def test_the_labs_own_seal_cannot_vouch_for_what_the_reviewer_did_not_sign(lab, receipt):
    for path, value in (
        ("after_sha256", "0" * 64),
        ("target", "other.md"),
        ("manifest.isolation", "sandbox"),
        ("manifest.candidates", []),
        ("evaluation.holdout", None),
        ("evaluation.holdout.p_value", 0.001),
        ("approval.decision.reviewer", "Another"),
    ):
        promotion = changed(receipt.promotion, path, value)
        seal = lab.keyring.seal(canonical({"promotion": promotion}))
        found = check_receipt(Receipt(promotion=promotion, seal=seal), lab.keyring)
        assert found.status == "mismatch", path
