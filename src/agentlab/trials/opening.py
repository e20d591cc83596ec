"""Opening a trial for a person, who gets its token."""

from agentlab.agents.catalogue import PERSON
from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.stages import at_stage
from agentlab.contracts.tools import Briefing
from agentlab.gateway.offer import offer_for
from agentlab.runs.admission import check_case
from agentlab.runs.editions import require_same_edition
from agentlab.runs.lab import Lab
from agentlab.runs.shared_servers import require_idle_server
from agentlab.runs.start import Started, start_run
from agentlab.store.files import put_agent
from agentlab.store.records import new_id
from agentlab.store.trials import load_trial
from agentlab.worlds.registry import open_case, world_of


def start_trial(lab: Lab, case: Case, seed: int) -> tuple[Started, Briefing]:
    check_case(case, [PERSON], lab.settings)
    require_same_edition(lab, case)
    snapshot = open_for_a_person(lab, case, seed)
    with lab.database.transaction() as connection:
        put_agent(connection, PERSON)
        started = start_run(connection, new_id(), snapshot, PERSON.ref)
        return started, offer_for(load_trial(connection, started.run, lab.settings)).briefing


def open_for_a_person(lab: Lab, case: Case, seed: int) -> Snapshot:
    require_idle_server(lab, case)
    snapshot = open_case(case, seed, lab.settings)
    world_of(case).close(snapshot)  # The process that serves its tools opens what they need.
    return at_stage(snapshot, 1, snapshot.state, through=1) if case.stages else snapshot
