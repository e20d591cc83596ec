"""Sending an order about a trial to the process that holds its world, if that is another."""

from collections.abc import Callable
from typing import Literal

import httpx2

from agentlab.core.errors import BadInput, HarnessFault, LabError, Refused, Tampered
from agentlab.core.models import Model
from agentlab.store.lab import Lab
from agentlab.trials.cleaning import Cleaned, clean_trial
from agentlab.trials.continuing import Continued, reset_trial
from agentlab.trials.finding import hold_own_trial
from agentlab.trials.verifying import Verification, verify_trial

Order = Literal["verify", "reveal", "reset", "clean", "abandon"]

ORDERS: dict[Order, tuple[Callable[[Lab, str], Model], type[Model]]] = {
    "verify": (verify_trial, Verification),
    "reveal": (lambda lab, name: verify_trial(lab, name, reveal=True), Verification),
    "reset": (reset_trial, Continued),
    "clean": (clean_trial, Cleaned),
    "abandon": (lambda lab, name: clean_trial(lab, name, abandon=True), Cleaned),
}
_KINDS: dict[str, type[LabError]] = {"conflict": Refused, "seal_mismatch": Tampered}
_PATIENCE_SECONDS = 900


def held_trial(lab: Lab, name: str) -> str | None:
    """The trial's ID, if its world lives in the workbench that serves its tools."""
    with lab.database.transaction() as connection:
        held = hold_own_trial(connection, lab, name)
    return held.trial.id if held.world.held else None


def carry_out(lab: Lab, order: Order, name: str, workbench: str | None) -> Model:
    here, result = ORDERS[order]
    if not (workbench and (trial_id := held_trial(lab, name))):
        return here(lab, name)
    token = (lab.settings.operator_token or "").strip()
    try:
        reply = httpx2.post(
            f"{workbench}/api/trials/{trial_id}/{order}",
            json={},
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_PATIENCE_SECONDS,
            trust_env=False,
        )
        if reply.status_code == 200:
            return result.model_validate(reply.json())
        refusal = reply.json()["error"]
    except (httpx2.HTTPError, ValueError, KeyError) as error:
        raise HarnessFault(
            "unavailable",
            f"The workbench that holds this trial did not answer ({type(error).__name__}).",
            "See the terminal in which it runs.",
        ) from None
    usual = HarnessFault if reply.is_server_error else BadInput
    kind = _KINDS.get(refusal["code"], usual)
    raise kind(refusal["code"], refusal["message"])
