"""Run a command on a trial: here, or in the workbench if the trial's world lives there."""

from collections.abc import Callable
from typing import Literal

import httpx2

from agentlab.core.errors import BadInput, HarnessFault, LabError, Refused, Tampered
from agentlab.core.models import Model
from agentlab.store.lab import Lab
from agentlab.trials.lifecycle import Cleaned, Continued, clean_trial, reset_trial
from agentlab.trials.lookup import lock_own_trial
from agentlab.trials.verification import Verification, verify_trial

TrialCommand = Literal["verify", "reveal", "reset", "clean", "abandon"]

COMMANDS: dict[TrialCommand, tuple[Callable[[Lab, str], Model], type[Model]]] = {
    "verify": (verify_trial, Verification),
    "reveal": (lambda lab, name: verify_trial(lab, name, reveal=True), Verification),
    "reset": (reset_trial, Continued),
    "clean": (clean_trial, Cleaned),
    "abandon": (lambda lab, name: clean_trial(lab, name, abandon=True), Cleaned),
}
_KINDS: dict[str, type[LabError]] = {"conflict": Refused, "seal_mismatch": Tampered}
_TIMEOUT_SECONDS = 900


def in_process_trial_id(lab: Lab, name: str) -> str | None:
    """Return the trial's ID, if its world lives in the workbench that serves its tools."""
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
    return locked.trial.id if locked.world.held else None


def run_command(lab: Lab, command: TrialCommand, name: str, workbench: str | None) -> Model:
    here, result = COMMANDS[command]
    if not (workbench and (trial_id := in_process_trial_id(lab, name))):
        return here(lab, name)
    token = (lab.settings.operator_token or "").strip()
    try:
        reply = httpx2.post(
            f"{workbench}/api/trials/{trial_id}/{command}",
            json={},
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT_SECONDS,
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
