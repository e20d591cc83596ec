from dataclasses import replace

from agentlab.cases.catalogue import load_case
from agentlab.core.settings import Settings
from agentlab.experiments.lifecycle import cancel_experiment, start_experiment
from agentlab.experiments.stability import histories
from agentlab.store.lab import connect
from tests.support.forging import with_triggers_off
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, error, reply
from tests.support.trying import carry_out, draft, solver


def alone(agent, **options):
    """Without the fixed guess, which would double the runs."""
    drafted = draft(agent, **options)
    return replace(drafted, plan=drafted.plan.model_copy(update={"yardstick": None}))


def test_five_passes_in_a_row_are_stable_and_only_a_failure_starts_again(lab):
    steps = {"+": solver(), "-": reply("No."), "?": error(400, "no such thing")}
    standings = []
    with ModelServer(lambda request: steps[mark]) as server:
        for seed, mark in enumerate("+-++?+++"):  # noqa: B007
            carry_out(lab, alone(scripted(server), seed=seed))
            [found] = histories(lab)
            standings.append((found.streak, found.stable))

    assert standings == [*((n, False) for n in (1, 0, 1, 2, 2, 3, 4)), (5, True)]
    assert [each.result for each in found.entries][3:7] == ["not_assessed", "pass", "pass", "fail"]


def test_another_agent_or_another_case_has_a_history_of_its_own(lab):
    edited = load_case("missing-config").model_copy(update={"version": 99})
    carry_out(lab, draft("hasty", "reference", "reference", cases=["stale-rollback"]))
    carry_out(lab, alone("reference"))
    cancel_experiment(lab, start_experiment(lab, alone("reference", cases=[edited])).id)

    found = histories(lab)
    assert [(each.agent.name, each.entries[0].result) for each in found] == [
        ("reference", "not_assessed"),
        ("reference", "pass"),
        ("reference", "pass"),
        ("hasty", "fail"),
    ]
    assert histories(lab, agent="hasty") == found[3:]
    assert histories(lab, suite="another") == []


def test_a_pass_counts_only_under_a_trusted_seal(lab, sql, tmp_path, database_url):
    carry_out(lab, alone("hasty", cases=["stale-rollback"]))
    with_triggers_off(sql, "UPDATE runs SET verdict = 'pass'")
    carry_out(lab, alone("reference"))
    stranger = connect(Settings(home=tmp_path / "other", database_url=database_url))

    assert [each.entries[0].result for each in histories(lab)] == ["pass", "tampered"]
    assert histories(stranger)[0].entries[0].result == "not_assessed"
    stranger.database.close()
