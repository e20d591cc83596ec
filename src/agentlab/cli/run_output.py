"""A run's report as lines for a person. The verdict comes last, where the eye lands."""

import json
from collections.abc import Iterable, Iterator, Sequence

from agentlab.core.events import Event, Exited, Faulted
from agentlab.core.phrases import counted
from agentlab.core.results import Coverage, Usage
from agentlab.reports.http_calls import Folded, calls_in, fold
from agentlab.reports.narration import CHECK_NAMES, VERDICT_WORDS, dollars, duration, narrate
from agentlab.reports.run import AgentName, RunReport, RunSummary
from agentlab.terminal.output import Line, Styled, columns, status

_LAST_LINES = 20


def agent_label(agent: AgentName) -> str:
    return f"{agent.name} (rule-based)" if agent.kind == "rule-based" else agent.name


def title_line(run: RunSummary) -> Line:
    source = run.case or f"capture {run.capture_id}"
    return [(f"Run {run.id[:8]}", "bold"), f": {agent_label(run.agent)} on {source}, {run.status}"]


def verdict_line(run: RunSummary) -> Line:
    word, colour = status(run.verdict, VERDICT_WORDS.get(run.verdict))
    return [(f"{word}. ", f"bold {colour}"), run.reason]


def report_lines(run: RunReport) -> Iterator[Line]:
    if run.reply:
        yield ""
        yield [("Reply", "bold")]
        yield from (f"  {line}" for line in run.reply.splitlines())
    elif run.answer:
        yield ""
        yield [("Answer", "bold"), " (extracted from its prose)" if run.extracted else ""]
        fields = [[name, _spelt(value)] for name, value in run.answer.items()]
        yield from columns(fields, indent="  ")
    rows: list[list[str | Styled]] = []
    if run.evidence and run.outcome:
        checks = [(CHECK_NAMES[name], check) for name, check in run.evidence.checks]
        extra = [(check.title, check) for check in run.extra_checks]
        for name, check in [*checks, ("Outcome", run.outcome), *extra]:
            rows.append([name, status(check.status), check.reason])
    rows.append(["Integrity", status(run.integrity.status), run.integrity.reason])
    yield ""
    yield [("Checks", "bold")]
    yield from columns(rows, indent="  ")
    if run.violations:
        yield ""
        yield [("Violations", "bold")]
        yield from columns([[(v.rule, "red"), v.reason] for v in run.violations], indent="  ")
    if run.coverage:
        yield ""
        yield from coverage_lines(run.coverage)
    yield ""
    if run.usage:
        yield [(", ".join(filter(None, [_usage(run.usage), duration(run.seconds)])), "dim")]
    if read := run.extraction:
        cost = dollars(read.usage.cost_usd)
        yield [(f"Extraction by {read.model}, kept apart: cost {cost}", "dim")]
    if run.clean:
        yield [("This is a clean run: it had no faults, and others are compared with it.", "dim")]
    for each in run.clean_runs:
        yield [(f"Compared with clean run {each.run_id[:8]}: cost {dollars(each.cost_usd)}", "dim")]
    if run.confinement == "unconfined":
        yield [("It ran unconfined, and could read the lab's keys and its answer.", "dim")]
    yield verdict_line(run)
    if run.unfired_note:
        yield [(run.unfired_note, "yellow")]
    if run.regrade:
        word = status(run.regrade.verdict, VERDICT_WORDS[run.regrade.verdict].lower())
        yield ["Graded again by later checks: ", word, f". {run.regrade.reason}"]


def coverage_lines(coverage: Coverage) -> Iterator[Line]:
    yield [("Coverage", "bold"), " (of what was retrieved; it does not read the answer)"]
    rows: list[list[str | Styled]] = [
        [fact.title, status(fact.status), fact.reason] for fact in coverage.facts
    ]
    yield from columns(rows or [["Nothing", status(coverage.result), coverage.reason]], indent="  ")


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _usage(usage: Usage) -> str:
    parts = [counted(usage.tool_calls, "tool call")]
    if usage.model_calls:
        known = usage.input_tokens is not None
        tokens = (
            f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out" if known else None
        )
        parts += [counted(usage.model_calls, "model call"), tokens or "tokens unknown"]
    return ", ".join([*parts, f"cost {dollars(usage.cost_usd)}"])


def step_lines(events: Sequence[Event]) -> Iterator[Line]:
    """Yield a line for each event. A long series of like requests gets one line in all."""
    calls = sorted(calls_in(events), key=lambda call: call.seq)
    receipts = {call.seq: call.receipt for call in calls}
    folds = {each.calls[0].seq: each for each in fold(calls) if isinstance(each, Folded)}
    folded_until = 0
    for seq, event in enumerate(events, start=1):
        if folded := folds.get(seq):
            folded_until = folded.calls[-1].seq
            yield [(f"{'…':>4}  ", "dim"), f"{folded.title}: {folded.summary}"]
        # A request's own line tells of its fault, which is saved just before it.
        elif seq > folded_until and not (isinstance(event, Faulted) and seq + 1 in receipts):
            yield [(f"{seq:>4}  ", "dim"), narrate(receipts.get(seq, event))]


def output_lines(events: Iterable[Event]) -> Iterator[Line]:
    """Yield the end of what a program printed. The rest is in --json and on its page."""
    for event in events:
        streams = (
            {"stdout": event.stdout, "stderr": event.stderr} if isinstance(event, Exited) else {}
        )
        for name, output in streams.items():
            if lines := output.text.rstrip().splitlines():
                part = f" (the last {_LAST_LINES} of {len(lines):,} lines)"
                yield ""
                yield [(f"Its {name}", "bold"), part if len(lines) > _LAST_LINES else ""]
                yield from (f"  {line}" for line in lines[-_LAST_LINES:])
