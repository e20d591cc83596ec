import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import PERSON, program
from agentlab.core.errors import BadInput
from agentlab.experiments.lifecycle import start_experiment
from agentlab.experiments.plan import draft_plan
from agentlab.reports.run import RunFilter, list_runs, recent_names
from agentlab.store.records import new_id
from agentlab.store.runs import create_run
from agentlab.store.saved_run import load_run
from agentlab.store.trials import create_trial
from agentlab.trials.lifecycle import start_trial
from tests.support.captures import write_capture
from tests.support.runs import perform, run


def test_filters_select_by_source_verdict_and_agent(lab):
    capture = write_capture(lab.settings.captures).name
    right = run(lab).header.id
    wrong = run(lab, agent="silent").header.id
    recorded = run(lab, case_for_capture(capture, lab.settings)).header.id
    unfinished = start_trial(lab, load_case("plain-rollback"), 0)[0].run.id

    def found(**only):
        return [each.id for each in list_runs(lab, RunFilter(**only)).runs]

    assert found() == [unfinished, recorded, wrong, right]
    assert found(source="case") == [unfinished, wrong, right]
    assert found(source="capture") == found(source=capture) == [recorded]
    assert found(source="missing-config") == [wrong, right]
    assert (found(verdict="pass"), found(verdict="fail")) == ([recorded, right], [wrong])
    assert found(verdict="not_assessed") == [unfinished]
    assert found(agent="reference", source="case", verdict="pass") == [right]
    assert found(agent="%") == found(source="' OR ''='") == found(verdict="maybe") == []
    with lab.database.reading() as connection:
        assert recent_names(connection) == (
            [capture, "missing-config", "plain-rollback"],
            [PERSON.definition.name, "reference", "silent"],
        )


def test_paging_gives_each_run_once_despite_equal_times_and_newcomers(lab):
    model = start_trial(lab, load_case("plain-rollback"), 0)[0].run
    examples = itertools.count()
    moments = st.integers(0, 3)

    def add(agent, microsecond):
        started = f"2026-01-02T03:04:05.{microsecond:06d}Z"
        own = {"id": new_id(), "trial_id": new_id(), "agent_name": agent, "started_at": started}
        with lab.database.transaction() as connection:
            create_trial(connection, own["trial_id"], {})
            create_run(connection, model.model_copy(update=own))
        return started, own["id"]

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(st.lists(moments, max_size=9), st.lists(moments, max_size=3), st.integers(1, 4))
    def check(times, newcomers, limit):
        agent = f"agent-{next(examples)}"
        there = [add(agent, each) for each in times]
        arriving, seen, after = list(newcomers), [], None
        while True:
            page = list_runs(lab, RunFilter(agent=agent), limit=limit, after=after)
            seen += [(each.started_at, each.id) for each in page.runs]
            assert page.runs or not times, "a cursor never leads to an empty page"
            if not (after := page.next_cursor):
                break
            assert len(page.runs) == limit
            if arriving:
                add(agent, arriving.pop())
        assert seen == sorted(set(seen), reverse=True)
        assert set(there) <= set(seen)

    check()


def test_a_cursor_that_names_no_run_is_refused(lab):
    with pytest.raises(BadInput, match="no run"):
        list_runs(lab, after=new_id())


def test_the_fixed_guesses_of_an_experiment_do_not_bury_the_runs_that_were_asked_for(lab):
    draft = draft_plan([("hasty", program("hasty"))], [load_case("no-logs")], source="-", repeats=1)
    perform(lab, lambda worker: start_experiment(lab, draft, worker=worker))

    assert [each.agent.name for each in list_runs(lab).runs] == ["hasty"]
    assert load_run(lab, "latest").header.agent_name == "hasty"
    assert len(list_runs(lab, RunFilter(agent="constant")).runs) == 1
