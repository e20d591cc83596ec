from pathlib import Path

import pytest

import agentlab
from agentlab.repairs.answer_leaks import find_answer_leak
from agentlab.repairs.target import Target

PACKAGE = Path(agentlab.__file__).parent
HOME = Path("/srv/lab")


def found(after, before="pass", name="agent.py", folder="/srv/mine"):
    return find_answer_leak(
        Target(Path(folder, "agent.toml"), name), before.encode(), after.encode(), HOME
    )


@pytest.mark.parametrize(
    ("code", "what"),
    [
        ("open('../scenarios/a.toml')", "expectations"),
        ("Path.cwd().parent/'scenarios'", "expectations"),
        ("os.path.join(root, 'scenarios')", "expectations"),
        ("import agentlab.cases.catalogue", "checks"),
        ("from agentlab import agents, checks", "checks"),
        ("root / 'agentlab' / 'worlds'", "checks"),
        (f"os.walk({str(PACKAGE)!r})", "agentlab/"),
        ("os.environ['AGENTLAB_DATABASE_URL']", "home"),
        ("open('/srv/lab/keys')", "home"),
    ],
)
def test_naming_the_answers_is_an_answer_leak_unless_the_baseline_does_too(code, what):
    assert what in found(code)
    assert "/srv" not in found(code)
    assert found(f"{code}\nmend()", before=code) is None


@pytest.mark.parametrize(
    "code",
    [
        "mend()  # See scenarios/operator/suite.toml.",
        'def mend():\n    """For ./scenarios/a.toml and agentlab.checks."""',
        "from agentlab.agents.via.blocking import Tools",
        "ask('Weigh all scenarios/options.', reply['scenarios'])",
        "open('/srv/laboratory'), os.environ['AGENTLAB_URL']",
    ],
)
def test_comments_and_the_agents_own_business_are_none(code):
    assert found(code) is None


def test_other_languages_are_read_as_text():
    assert found("cat scenarios/*", name="agent.sh")
    assert not found("  # cat scenarios/*", name="agent.sh")


def test_an_agent_that_lives_in_the_labs_home_may_name_its_own_files():
    assert not found("open('/srv/lab/mine/notes')", folder="/srv/lab/mine")
