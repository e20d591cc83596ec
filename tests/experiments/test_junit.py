from xml.etree.ElementTree import fromstring

from agentlab.experiments.analysis import analyse
from agentlab.experiments.gate import check_gate
from agentlab.experiments.junit import junit
from agentlab.experiments.results import Attempt
from tests.support.attempts import analysed


def marked(analysis, fail_on=None):
    """The names of the tests that failed, and of those in error."""
    root = fromstring(junit(analysis, check_gate(analysis, fail_on, None) if fail_on else None))
    failures, errors = (
        [test.get("name") for test in root.findall(f".//testcase[{tag}]")]
        for tag in ("failure", "error")
    )
    assert (root.get("failures"), root.get("errors")) == (str(len(failures)), str(len(errors)))
    return failures, errors


def test_a_chance_regression_does_not_redden_a_passing_gate():
    assert marked(analysed(old="+++ ++-", new="++- +++"), "worse") == ([], [])


def test_a_refused_gate_fails_with_the_cases_that_regressed():
    analysis = analysed(old="+++++ +++++ ++++-", new="----- ----- +++++")
    assert marked(analysis, "worse") == (["gate", "verdict", "case-1", "case-2"], [])
    assert marked(analysis) == (["verdict", "case-1", "case-2"], [])


def test_an_unjudged_run_is_an_error_and_not_the_agents_failure():
    assert marked(analysed(old="++ ++", new="++ +?")) == ([], ["case-2"])


def test_a_lone_agent_fails_the_cases_that_it_ever_failed():
    assert marked(analysed(only="++ +-")) == (["case-2"], [])


def test_names_and_reasons_stay_text():
    text = '<a b="c">&]]>\x00\x1b\ud800\uffff'
    shown = '<a b="c">&]]>\\x00\\x1b\\ud800\\uffff'
    run = Attempt(agent=text, case=text, repeat=0, passed=False, reason=text)
    [test] = fromstring(junit(analyse([text], [run]), None)).iter("testcase")
    assert test.get("name") == test.get("classname") == shown
    assert test.findtext("failure").endswith(f"{shown}: {shown}")
