"""A user's world has the optional abilities whose methods it defines, and no others."""

from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.results import Conduct
from agentlab.core.settings import Settings
from agentlab.core.trace import Trace
from agentlab.core.worlds import HasMoves, JudgesConduct, ShowsState, Verifiable
from agentlab.worlds import abilities
from agentlab.worlds.own.code import CodeFault
from agentlab.worlds.registry import open_case, world_of

BARE = """from agentlab.extend import Snapshot, World, passed
class Bare(World):
    version, tool_names = 1, None
    def validate(self, case): pass
    def open(self, case, seed, settings, called_off=None):
        return Snapshot(case=case, seed=seed, task=case.task, state={}, expectation={})
    def tools(self, trial): return []
    def observe(self, trial): return {}
    def check(self, snapshot, trace, observed): return passed("Fine.")
"""


def opened(*members):
    Path("scenarios").mkdir()
    Path("scenarios/bare.py").write_text(BARE + "".join(f"    {each}\n" for each in members))
    Path("scenarios/bare.toml").write_text(
        'id = "bare"\nversion = 1\ntitle = ""\nworld = "bare.py:Bare"\ntask = "Go."\ntools = []'
    )
    return open_case(load_case("bare"), 0, Settings(home="unused"))


def test_a_world_has_only_the_abilities_that_it_defines():
    snapshot = opened("def contents(self, state): return {'a': 1}")

    assert isinstance(world_of(snapshot.case), ShowsState)
    assert not isinstance(world_of(snapshot.case), Verifiable | HasMoves | JudgesConduct)
    assert abilities.contents(snapshot.case, {}) == {"a": 1}


def test_the_rest_of_an_ability_has_defaults_that_super_reaches():
    snapshot = opened(
        "def verify(self, *saved): return super().verify(*saved)",
        "def conduct(self, *saved): return super().conduct(*saved)",
    )

    assert not abilities.can_verify(snapshot)
    assert abilities.verify(snapshot, Trace([]), {}).status == "not_evaluated"
    assert world_of(snapshot.case).conduct(snapshot, Trace([]), {}) == Conduct()


def test_a_worlds_own_attributes_are_not_taken_for_abilities():
    snapshot = opened("server = variables = parts = hint = 'mine'")

    assert abilities.shared_server(snapshot.case) is None
    assert not abilities.passed_variables(snapshot.case)


def test_a_mistake_in_an_optional_method_names_its_line():
    snapshot = opened("def can_verify(self, snapshot): return 'yes'")

    with pytest.raises(CodeFault, match=r"bare\.py, line 10: can_verify returned str"):
        abilities.can_verify(snapshot)
