"""The receipt of a promotion as a file, which anyone can check with no database."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agentlab.core.canonical import canonical, parse_json
from agentlab.core.errors import BadInput, Exit, Tampered
from agentlab.core.files import read_text, replace_file
from agentlab.core.models import Json, Model
from agentlab.core.results import Integrity
from agentlab.core.settings import Settings
from agentlab.repairs.approval import flaw_in
from agentlab.repairs.findings import Promotion, Receipt
from agentlab.store.keys import Keyring
from agentlab.store.records import finding, unknown_signer

_MAX_BYTES = 16 << 20


class VerifiedReceipt(Model):
    promotion: Promotion
    integrity: Integrity

    @property
    def exit_code(self) -> Exit:
        if self.integrity.broken:
            return Exit.TAMPERED
        return Exit.OK if self.integrity.status == "verified" else Exit.NOT_ASSESSED


def receipt_bytes(receipt: Receipt) -> bytes:
    return json.dumps(receipt.model_dump(), indent=1).encode() + b"\n"


def keep_receipt(settings: Settings, receipt: Receipt) -> Path:
    """Write a copy of a receipt to the lab's home. The history holds the original."""
    path = settings.home / "receipts" / f"{receipt.promotion.repair_id}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, receipt_bytes(receipt))
    return path


def receipt_in(path: Path) -> Json | None:
    """Parse a file that is meant as a receipt, or return None for any other, such as an export."""
    with suppress(BadInput, ValueError):
        document = parse_json(read_text(path, limit=_MAX_BYTES))
        if isinstance(document, dict) and (
            "promotion" in document or document.get("format") == "agentlab-receipt"
        ):
            return document
    return None


def verify_receipt(document: Json, keyring: Keyring) -> VerifiedReceipt:
    changed = Tampered("seal_mismatch", "The receipt was changed after it was signed.")
    try:
        receipt = Receipt.model_validate(document, by_name=False)
    except ValidationError:
        raise changed from None
    # Validation would take "1" for 1 and fill in a default, and the seal would then hold.
    if canonical(receipt) != canonical(document):
        raise changed
    return VerifiedReceipt(promotion=receipt.promotion, integrity=check_receipt(receipt, keyring))


def check_receipt(receipt: Receipt, keyring: Keyring) -> Integrity:
    seal, signer = receipt.seal, receipt.promotion.approval.signature
    if flaw := _flaw(receipt):
        return finding("mismatch", flaw, seal)
    if not keyring.trusts(seal):
        return unknown_signer(seal)
    reason = f"A trusted lab sealed it, and the signature of reviewer key {signer.key_id} holds."
    return finding("verified", reason, seal)


def _flaw(receipt: Receipt) -> str | None:
    promotion = receipt.promotion
    decision, holdout = promotion.approval.decision, promotion.evaluation.holdout
    if not receipt.seal.holds_for(canonical({"promotion": promotion})):
        return "The receipt was changed after it was signed."
    signed = ("repair_id", "target", "before_sha256", "after_sha256")
    if any(getattr(promotion, name) != getattr(decision, name) for name in signed):
        return "What was promoted is not what the reviewer signed."
    if not (holdout and holdout.conditions and all(each.met for each in holdout.conditions)):
        return "The evaluation in the receipt did not pass the gate."
    columns = [len(promotion.evaluation.validation.standings), len(holdout.standings)]
    entered = [each.sha256 for each in promotion.manifest.candidates]
    if (
        holdout.candidate_sha256 != promotion.after_sha256
        or entered.count(promotion.after_sha256) != 1
        or columns != [1 + len(entered), 2]
    ):
        return "The evaluation in the receipt is not of the candidates in its manifest."
    return flaw_in(promotion.approval, promotion.manifest, promotion.evaluation)
