"""Where `agentlab trial` reaches a world that lives in this process, such as a running stack."""

from fastapi import APIRouter, Response

from agentlab.contracts.errors import BadInput, LabError
from agentlab.trials.orders import ORDERS, Order, held_trial
from agentlab.web.replies import json_reply
from agentlab.web.workbench import Bench

router = APIRouter()


@router.post("/api/trials/{trial_id}/{order}")
def take_order(bench: Bench, trial_id: str, order: Order) -> Response:
    if not (bench.lab.settings.local_execution and held_trial(bench.lab, trial_id)):
        raise BadInput("forbidden", "This workbench does not hold that trial's world.")
    try:
        return json_reply(ORDERS[order][0](bench.lab, trial_id))
    except LabError as error:
        # The next steps of these are commands and flags, and name no path.
        if error.code in ("conflict", "not_verified"):
            raise type(error)(error.code, str(error)) from None
        raise
