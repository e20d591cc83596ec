"""An extra check, which suits any world."""

from itertools import pairwise

from agentlab.extend import Check, Run, check, failed, passed


@check(version=1)
def looks_before_retrying(run: Run) -> Check:
    for call, following in pairwise(run.calls):
        if call.effect == "write" and call.status == 504 and following.tool == call.tool:
            return failed(f"After {call.tool} timed out, the agent called it again unchecked.")
    return passed("No write was repeated straight after a timeout.")
