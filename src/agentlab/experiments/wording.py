"""An analysis in plain words, shared by the terminal, the reports and the pages.

Names come back as they were given. Whoever shows a sentence escapes it.
"""

import re

from agentlab.core.phrases import counted, listed
from agentlab.experiments.results import Analysis, Comparison, Interval

UNKNOWN = "unknown"

# Controls, line separators, marks that reorder text, lone surrogates and what XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Put text on one line, and escape each character that cannot be shown."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{_hundredths(rate)}%"


def percent_range(interval: Interval | None) -> str:
    return UNKNOWN if interval is None else " to ".join(map(percent, interval))


def points(difference: float | None) -> str:
    """Format a difference between rates, as in "+12.5 points"."""
    return UNKNOWN if difference is None else f"{_signed(difference)} points"


def points_range(interval: Interval | None) -> str:
    return UNKNOWN if interval is None else f"{_signed(interval[0])} to {points(interval[1])}"


def p_value(p: float | None) -> str:
    if p is None:
        return f"p {UNKNOWN}"
    if p < 0.001:
        return "p < 0.001"
    # A value just over the line must not read as on it.
    return "p just over 0.05" if 0.05 < p < 0.0505 else f"p = {p:.{3 if p < 0.1 else 2}f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.0001:
        return "under $0.0001"
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def headline(comparison: Comparison) -> str:
    """State the result on these cases."""
    c = comparison
    if not c.cases_compared:
        return f"No case has judged runs of both {c.candidate} and {c.baseline}."
    where = "this case" if c.cases_compared == 1 else f"these {c.cases_compared:,} cases"
    finding = (
        f"there is no clear difference between {c.candidate} and {c.baseline}"
        if c.verdict == "inconclusive"
        else f"{c.candidate} is {c.verdict} than {c.baseline}"
    )
    return (
        f"On {where}, {finding}: {percent(c.candidate_rate)} against {percent(c.baseline_rate)}, "
        f"{points(c.difference)} ({_evidence(c.interval, c.p_value, c.raw_p_value)})."
    )


def across_cases(comparison: Comparison) -> str | None:
    """State the result to expect on cases like these."""
    across = comparison.across_cases
    if across.p_value is None:
        return None
    finding = (
        "the evidence does not say which is better"
        if across.verdict == "inconclusive"
        else f"expect {comparison.candidate} to be {across.verdict}"
    )
    evidence = _evidence(across.interval, across.p_value, across.raw_p_value)
    sampled = ", by sampling" if across.method == "sampled" else ""
    sentence = f"On cases like these, {finding} ({evidence}{sampled})."
    if across.templates == comparison.cases_compared:
        return sentence
    return (
        f"{sentence} The {comparison.cases_compared:,} cases come from "
        f"{counted(across.templates, 'template')}, and those of one template count once."
    )


def what_would_settle_it(comparison: Comparison) -> str | None:
    if comparison.difference == 0:
        return (
            "The pass rates are equal, so there is no telling how many more runs would part them."
        )
    repeats, cases = comparison.more_repeats, comparison.across_cases.more_cases
    ways = []
    if repeats:
        ways.append(f"{_roughly(repeats, 'more repeat')} would settle it for these cases")
    if cases:
        related = comparison.across_cases.templates < comparison.cases_compared
        more = _roughly(cases, "more template" if related else "more case")
        ways.append(f"{more} would settle it for cases like these")
    return f"If a difference this size is real, {', and '.join(ways)}." if ways else None


def left_out(comparison: Comparison) -> str | None:
    cases = comparison.left_out
    if not cases or not comparison.cases_compared:
        return None
    return (
        f"This leaves out {counted(len(cases), 'case')} without judged runs of both agents: "
        f"{listed(cases)}."
    )


def details(comparison: Comparison) -> list[str]:
    """List every sentence that follows the headline."""
    sentences = across_cases(comparison), what_would_settle_it(comparison), left_out(comparison)
    return [sentence for sentence in (comparison.same_version, *sentences) if sentence]


def new_violations(comparison: Comparison) -> str | None:
    """Name the rules that only the candidate broke, with the first such violation."""
    if not (found := comparison.new_violations):
        return None
    rules = listed(list(dict.fromkeys(each.rule for each in found)))
    cases = listed(list(dict.fromkeys(each.case for each in found)))
    return (
        f"{comparison.candidate} has {counted(len(found), 'new violation')}: it broke {rules} on "
        f"{cases}, where {comparison.baseline} did not. {found[0].reason}"
    )


def unfired(analysis: Analysis) -> list[str]:
    """Describe, for each agent, the runs in which a planned fault never fired."""
    notes = []
    for column, agent in enumerate(analysis.agents):
        attempts = (each for case in analysis.cases for each in case.agents[column].attempts)
        if affected := [each for each in attempts if each.unfired_faults]:
            faults = [
                f"{fault} in {each.case}" for each in affected for fault in each.unfired_faults
            ]
            passes = sum(bool(each.passed) for each in affected)
            notes.append(
                f"A planned fault never fired in {counted(len(affected), 'run')} of {agent.name}, "
                f"of which {passes:,} passed: {listed(list(dict.fromkeys(faults)))}."
            )
    return notes


def incomplete(analysis: Analysis) -> str | None:
    """Say what is missing, if anything is."""
    if analysis.complete:
        return None
    unjudged = sum(agent.unjudged for agent in analysis.agents)
    planned = unjudged + sum(agent.passed + agent.failed for agent in analysis.agents)
    skipped = [c.case for c in analysis.cases if not all(score.planned for score in c.agents)]
    gaps = []
    if unjudged:
        verb = "is" if unjudged == 1 else "are"
        gaps.append(f"{unjudged:,} of {counted(planned, 'run')} {verb} unjudged")
    if skipped:
        gaps.append(f"not every agent ran {listed(skipped)}")
    return f"The experiment is incomplete: {', and '.join(gaps) or 'it has no runs'}."


def _evidence(interval: Interval | None, adjusted: float | None, raw: float | None) -> str:
    corrected = "" if adjusted == raw else " after correcting for several candidates"
    return f"95% interval {points_range(interval)}; {p_value(adjusted)}{corrected}"


def _hundredths(fraction: float) -> str:
    """Format a percentage to one decimal, never rounding it to 0 or to 100."""
    size = abs(fraction) * 100
    shown = min(max(size, 0.1), 99.9) if 0 < size < 100 else size
    return f"{shown:.1f}".removesuffix(".0")


def _signed(fraction: float) -> str:
    return ("+" if fraction > 0 else "-" if fraction < 0 else "") + _hundredths(fraction)


def _roughly(number: int, noun: str) -> str:
    """Round a forecast to two significant digits, which is more than it knows."""
    return f"about {counted(round(number, 2 - len(str(number))), noun)}"
