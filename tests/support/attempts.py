"""Attempts written as marks: + passed, - failed and ? unjudged, with a space between cases."""

from agentlab.experiments.analysis import analyse
from agentlab.experiments.results import Attempt

_PASSED = {"+": True, "-": False, "?": None}


def attempts(agent, marks, **fields):
    return [
        Attempt(agent=agent, case=f"case-{number}", repeat=repeat, passed=_PASSED[mark], **fields)
        for number, case in enumerate(marks.split(), start=1)
        for repeat, mark in enumerate(case)
    ]


def analysed(**marks):
    """As in `analysed(old="++- ---", new="+++ +-?")`."""
    return analyse(list(marks), [a for agent in marks for a in attempts(agent, marks[agent])])
