"""Start and finish the runs of a person's trial, and write the prompt for their assistant."""

import shlex
from contextlib import suppress

from sqlalchemy import Connection

from agentlab.catalogue.agents import PERSON
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import LabError
from agentlab.core.models import Json
from agentlab.core.replies import MCP_PATH, TOOLS_PREFIX
from agentlab.core.results import Ending
from agentlab.core.stages import at_stage
from agentlab.core.tools import SUBMIT_ANSWER, Briefing
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.offer import offer_for
from agentlab.gateway.schemas import sketch
from agentlab.runner.admission import check_case
from agentlab.runner.case_versions import require_same_case_version
from agentlab.runner.jobs import enqueue
from agentlab.runner.lifecycle import Finished, Started, finish_run, start_run
from agentlab.runner.shared_servers import require_idle_server
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.files import put_agent
from agentlab.store.lab import Lab
from agentlab.store.records import Header, new_id
from agentlab.store.trials import keep_passed_state, load_trial
from agentlab.worlds.registry import open_case, world_of


def start_trial(lab: Lab, case: Case, seed: int) -> tuple[Started, Briefing]:
    check_case(case, [PERSON], lab.settings)
    require_same_case_version(lab, case)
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


def finish_trial_run(
    connection: Connection, lab: Lab, run_id: str, ending: Ending, *, observed: Json | None = None
) -> Finished | None:
    """Finish a run that has no job to close its world, and keep its trial for the next run."""
    finished = finish_run(connection, lab, run_id, ending, observed=observed, trial_goes_on=True)
    if finished:
        with suppress(LabError):  # A world that cannot be loaded is already the run's fault.
            world_of(finished.snapshot.case).close(finished.snapshot)
        if finished.run.verdict == "pass":
            keep_passed_state(connection, finished.run.trial_id)
    return finished


def gateway_for_people(lab: Lab) -> Gateway:
    """Make a gateway on which an answer finishes a person's run."""

    def on_answer(connection: Connection, run: Header) -> None:
        if run.agent_kind == "person":
            finish_trial_run(connection, lab, run.id, Ending(status="completed"))
            # With no worker to take it, the job would only stand in the way of a review.
            if run.capture_id and shared_workers(connection):
                enqueue(connection, "coverage", run.id)

    return Gateway(lab, on_answer)


def prompt_for(briefing: Briefing, url: str, token: str, *, answered: bool = True) -> str:
    """If it is not to be `answered`, the person verifies the work, and may send it back."""
    ending = f"and finish by calling {SUBMIT_ANSWER}." if answered else "and say when you are done."
    authorised = f"curl -sS -H 'Authorization: Bearer {token}'"
    lines = [
        briefing.task,
        "",
        f"Work only through the tools below, {ending}",
        "If you have the MCP server `agentlab`, they are its tools. If not, they are HTTP routes",
        f"at {url}, and this lists them:",
        f"  {authorised} {shlex.quote(url + TOOLS_PREFIX)}",
        "A GET takes query parameters. A POST takes a JSON body, which curl sends with -d.",
    ]
    for tool in (each for each in briefing.tools if answered or each.name != SUBMIT_ANSWER):
        takes = "" if tool.name == SUBMIT_ANSWER else f" {sketch(tool.input_schema)}"
        lines += ["", f"{tool.name}: {tool.method} {tool.path}{takes}", f"  {tool.description}"]
    return "\n".join(lines)


def mcp_config(url: str, token: str) -> Json:
    server = {
        "type": "http",
        "url": url + MCP_PATH,
        "headers": {"Authorization": f"Bearer {token}"},
    }
    return {"mcpServers": {"agentlab": server}}
