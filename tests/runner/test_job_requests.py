from pathlib import Path
from types import SimpleNamespace

import pytest

from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.runner.job_requests import JobRequest, agent_choices, launch, reviewer_choices
from tests.support.workbench import write_agent

UNASKED = SimpleNamespace(url="http://127.0.0.1:9/v1")
"""Nothing in this file sends a request."""


def by_name(choices):
    return {each.name: each for each in choices}


def investigate(lab, agent, case="no-logs"):
    return launch(lab, JobRequest(request_id=agent, kind="investigate", case_id=case, agent=agent))


def test_each_choice_says_whether_it_spends_money():
    write_agent("paid", UNASKED, "[price]\ninput = 1\noutput = 2\n[limits]\ncost_usd = 0.5")
    write_agent("free", UNASKED, "[price]\ninput = 0\noutput = 0")
    write_agent("unpriced", UNASKED)

    costs = {each.name: (each.spends, each.priced, each.cost_limit_usd) for each in agent_choices()}

    assert costs["paid"] == (True, True, 0.5)
    assert costs["unpriced"] == (True, False, None)
    assert costs["free"] == costs["reference"] == (False, True, None)


def test_an_agent_is_offered_exactly_when_it_can_be_launched(lab):
    write_agent("fine", UNASKED)
    write_agent("keyless", UNASKED, 'api_key_env = "UNSET_KEY"')
    write_agent("twin", UNASKED)
    write_agent("twin", UNASKED, file="copy.toml")
    Path("agents/broken.toml").write_text("name =")

    choices = by_name(agent_choices())

    assert {name for name, each in choices.items() if each.problem} == {"keyless", "twin", "broken"}
    for name, each in choices.items():
        if each.problem:
            with pytest.raises(BadInput) as refused:
                investigate(lab, name)
            assert each.problem in refused.value.message
        else:
            case = "orders-summary" if each.kind == "browser" else "no-logs"
            assert investigate(lab, name, case).spec["agent"]["name"] == name


def test_an_agents_own_limits_do_not_rule_it_out_as_a_reviewer():
    write_agent("capped", UNASKED, "[limits]\ncost_usd = 0.5")

    assert "price" in by_name(agent_choices())["capped"].problem
    assert [(each.name, each.problem) for each in reviewer_choices(Settings())] == [
        ("capped", None)
    ]


def test_the_usual_reviewer_comes_first_and_a_mistake_in_it_hides_no_other():
    write_agent("own", UNASKED)

    usual, own = reviewer_choices(Settings(review_model="ollama:a", review_base_url=UNASKED.url))
    assert (usual.name, usual.model, usual.spends, own.name) == ("", "ollama:a", False, "own")

    usual, own = reviewer_choices(Settings(review_model="ollama:a", review_base_url="nowhere"))
    assert "AGENTLAB_REVIEW_BASE_URL" in usual.problem
    assert own.problem is None
