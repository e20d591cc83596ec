from agentlab.checks.unfired import unfired_faults
from agentlab.core.trace import Trace
from agentlab.store.saved_run import load_run
from tests.support.notebook import open_trial, write_case

FAULT = '[[faults]]\nkind = "lost_response"\ntool = "{}"\n'


def test_faults_saved_without_their_number_are_matched_by_kind_and_tool(lab):
    with open_trial(lab, write_case(FAULT.format("add") + FAULT.format("read"))) as trial:
        trial.send("add", text="Once")
    run = load_run(lab, trial.run_id)
    earlier = Trace([run.trace.events[0].model_copy(update={"number": None})])

    assert [fault.tool for fault in unfired_faults(run.snapshot, earlier)] == ["read"]
