import re

import pytest
from markdown_it import MarkdownIt

from agentlab.experiments.analysis import analyse
from agentlab.experiments.gate import check_gate
from agentlab.experiments.markdown import markdown
from agentlab.experiments.results import Attempt
from tests.support.attempts import analysed, attempts


def report_with(text):
    """Both agents, the case, the reason, the labels, the title and a note all hold `text`."""
    agents = [f"{text}a", f"{text}b"]
    fields = {"case": text, "repeat": 0, "reason": text, "template": text, "fault_classes": [text]}
    analysis = analyse(agents, [Attempt(agent=a, passed=a == agents[0], **fields) for a in agents])
    return markdown(analysis, check_gate(analysis, "worse", None), title=text, notes=[text])


def rendered(report):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(report)


def test_the_gate_and_the_verdict_come_first_and_then_the_figures():
    analysis = analysed(old="+++++ +++++ -----", new="----- ----- +----")
    report = markdown(analysis, check_gate(analysis, "worse", None), title="T", notes=["A note."])
    title, gate, headline, *_ = report.split("\n\n")
    assert title == "## T"
    assert gate.startswith("**Gate failed.** new is worse than old")
    assert headline.startswith("**On these 3 cases, new is worse than old")
    assert "| Pass rate | 66.7% | 6.7% |" in report
    assert "A note." in report
    assert report.index("| case-1 | 5/5 | 0/5 |") < report.index("| case-3 | 0/5 | 1/5 |")


def test_an_unknown_cost_is_never_shown_as_zero():
    analysis = analyse(["a", "b"], attempts("a", "+", cost_usd=0.5) + attempts("b", "+"))
    report = markdown(analysis, None, title="T")
    assert "| Cost | \\$0.50 | unknown |" in report
    assert "Violations" not in report


def test_an_incomplete_experiment_says_so_without_a_gate():
    assert "incomplete" in markdown(analysed(old="+", new="?"), None, title="T")


@pytest.mark.parametrize(
    "text",
    [
        *("a | b", "a \\| b", "</details><img src=x>", "<!--", "![x](y)", "`a` *b* _c_ ~~d~~"),
        *("a\n\n# b", "- a", "1. a", "> a", "    a", "---", "```", "a\\", "[a]: b"),
    ],
)
def test_markup_in_names_and_reasons_adds_no_element(text):
    def tags(text):
        return re.findall(r"<[^>]*>", rendered(report_with(text)))

    assert tags(text) == tags("plain")


def test_nothing_mentions_links_or_controls():
    page = rendered(report_with("@team &#64;team #12 GH-3 https://a.test www.a.test \x1b\ud800"))
    assert not re.search(r"@team|#12|GH-3|https://|www\.|\x1b", page)
    assert "@team &amp;#64;team #12" in page.replace("\u2060", "")
    assert b"\\x1b\\ud800" in page.encode()


def test_thousands_of_cases_fit_in_a_comment_that_says_what_it_omits():
    report = markdown(analysed(old="+ " * 3000, new="- " * 3000), None, title="T")
    assert len(report) < 65_536
    assert "And 2,980 more" in report
