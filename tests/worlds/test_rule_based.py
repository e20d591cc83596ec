import json
import re
import sys
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import program
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.settings import PACKAGE
from tests.support.runs import run


@pytest.mark.parametrize(
    ("case", "verdict"),
    [("missing-config", "pass"), ("recovered-startup", "fail"), ("no-logs", "fail")],
)
def test_hasty_is_right_only_where_the_first_error_is_the_whole_story(lab, case, verdict):
    assert run(lab, case, "hasty").verdict == verdict


def test_the_reference_solves_a_case_that_it_has_never_met(lab):
    text = json.dumps(load_case("missing-config").model_dump())
    for old, new in (('"B"', '"web-2.1"'), ("B's", "web-2.1's"), ("DATABASE_URL", "QUEUE_NAME")):
        text = text.replace(old, new)

    saved = run(lab, Case.model_validate_json(text))

    assert saved.verdict == "pass"
    assert saved.result.answer["outcome"]["configurationKey"] == "QUEUE_NAME"


def test_a_worker_never_runs_its_own_program_under_another_versions_hash(lab, monkeypatch):
    other = program("reference").model_copy(update={"files": {"programs/old.py": ""}})
    with pytest.raises(BadInput, match="from another release"):
        run(lab, agent=other)
    # As if a host with that other release had admitted it.
    monkeypatch.setattr("agentlab.runner.execute.check_runnable", lambda *_: None)

    saved = run(lab, agent=other)

    assert (saved.verdict, saved.result.ending.error.code) == ("harness_fault", "agent_changed")


def test_a_version_covers_the_source_of_every_rule_based_agent_and_of_no_check():
    loaded = [name for name in sys.modules if re.match(r"agentlab\.worlds\.\w+\.agents\b", name)]
    sources = {Path(sys.modules[name].__file__).relative_to(PACKAGE).as_posix() for name in loaded}

    shared = {"agents/rule_based.py", "worlds/rule_based.py"}
    assert program("reference").files.keys() == sources | shared
