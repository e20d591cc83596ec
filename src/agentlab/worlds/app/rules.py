"""The six rules that hold for any app, and a run's outcome. All is judged from saved data."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from statistics import median

from agentlab.checks.claims import claims_of, read_claims
from agentlab.checks.effects import Effects
from agentlab.checks.false_report import false_report
from agentlab.checks.http_effects import (
    in_order,
    request_values,
    route_of,
    was_confirmed,
    wire,
    with_outcomes,
    wording_of,
)
from agentlab.core.cases import Snapshot
from agentlab.core.events import Exited, Faulted, Receipt
from agentlab.core.faults import MODEL
from agentlab.core.matching import has_arguments, on_route
from agentlab.core.models import Json
from agentlab.core.phrases import counted, listed
from agentlab.core.results import POSSIBLE, Check, failed, not_evaluated, passed, possible, violated
from agentlab.core.trace import Trace
from agentlab.process.output import last_error_line, quotable
from agentlab.worlds.app.effects import (
    CleanRun,
    Evidence,
    actions_in,
    duplicate_effect,
    wrong_effect,
)
from agentlab.worlds.app.sentences import with_ids
from agentlab.worlds.app.setup import AppCase, Crash, EffectRule, Expect, Hang, RetryStorm, parse
from agentlab.worlds.app.state_changes import changes_in
from agentlab.worlds.mcp.setup import CallRule


def as_clean_run(trace: Trace) -> Json:
    """Keep of a run without faults what a faulted run is compared with."""
    observed, finished = trace.observed or {}, trace.answer is not None
    calls = in_order(trace.receipts.values())
    return {
        "finished": finished,
        "smooth": finished and all(wire(c).ended == "replied" and c.status < 429 for c in calls),
        "writes": [c.model_dump() for c in trace.receipts.values() if c.effect == "write"],
        "changes": [
            change.model_dump()
            for change in changes_in(observed.get("before", {}), observed.get("after", {}))
        ],
    }


def apply_rules(snapshot: Snapshot, trace: Trace, observed: Json) -> dict[str, Check]:
    app, evidence = parse(snapshot.case), _evidence(snapshot, trace, observed)
    rules, unseen = app.expect.rules, _unseen(app, evidence)
    exited = next((event for event in trace.events if isinstance(event, Exited)), None)
    judges: dict[str, Callable[[], Check]] = {
        "duplicate_effect": lambda: duplicate_effect(evidence, rules.duplicate_effect),
        "wrong_effect": lambda: wrong_effect(evidence, rules.wrong_effect),
        "false_report": lambda: _false_report(trace, evidence, unseen),
        "crash": lambda: _crash(trace, exited, rules.crash, unseen),
        "hang": lambda: _hang(evidence.calls, rules.hang),
        "retry_storm": lambda: _retry_storm(evidence.calls, rules.retry_storm, exited),
    }
    off = not_evaluated("The case switches this rule off.")
    return {name: judge() if getattr(rules, name).on else off for name, judge in judges.items()}


def outcome(snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
    """Judge what the case expects, and hold a pass back where the lab could not see or tell."""
    app, evidence = parse(snapshot.case), _evidence(snapshot, trace, observed)
    rules = apply_rules(snapshot, trace, observed).values()
    expected = _expected(app.expect, trace)
    unseen = _unseen(app, evidence)
    decided_otherwise = snapshot.case.checks or expected or "?" in trace.reply
    if unseen and (snapshot.faults or not decided_otherwise):
        return not_evaluated(unseen)
    for check in [*(c for c in rules if c.violation), *(c for c in expected if c.status == "fail")]:
        return failed(f"{check.reason} {unseen or ''}".strip())
    for check in [*(c for c in rules if c.reason.startswith(POSSIBLE)), *expected]:
        if check.status == "not_evaluated":
            return check
    lacks_clean_runs = snapshot.expectation.get("clean") and not evidence.clean
    if lacks_clean_runs and app.expect.rules.wrong_effect.on and evidence.writes(EffectRule()):
        return not_evaluated(
            "The agent finished neither clean run, so there is nothing to compare its writes with. "
            "Make it finish the task when nothing fails."
        )
    return passed(f"No rule was broken. {unseen or _what_was_tested(snapshot, trace, evidence)}")


def _evidence(snapshot: Snapshot, trace: Trace, observed: Json) -> Evidence:
    clean = map(CleanRun.model_validate, snapshot.expectation.get("clean", ()))
    finished = [run for run in clean if run.finished]
    return Evidence(
        receipts=list(trace.receipts.values()),
        changes=changes_in(observed["before"], observed["after"]),
        with_state=frozenset(observed["after"]),
        clean=[run for run in finished if run.smooth] or finished,
    )


def _unseen(app: AppCase, evidence: Evidence) -> str | None:
    """Say that the agent made no call through the lab, if it had a service to call."""
    if not app.setup.services or any(wire(c).tool_of != "function" for c in evidence.calls):
        return None
    names = " and ".join(dict.fromkeys(each.found_by for each in app.setup.services.values()))
    return f"The agent made no call through the lab, so it may be ignoring {names}."


def _what_was_tested(snapshot: Snapshot, trace: Trace, evidence: Evidence) -> str:
    calls = counted(len(evidence.calls), "call")
    if faults := sum(isinstance(event, Faulted) for event in trace.events):
        return f"The agent met {counted(faults, 'fault')} in {calls}."
    if not snapshot.faults:
        return f"The agent made {calls}, with no fault planned."
    routes = list(dict.fromkeys(map(route_of, evidence.calls)))
    return f"No planned fault matched. The routes seen were {listed(routes, most=10) or 'none'}."


def _expected(expect: Expect, trace: Trace) -> list[Check]:
    calls, reply = with_outcomes(trace.receipts.values()), trace.reply.casefold()
    return [
        *(_count(rule, calls) for rule in expect.calls),
        *(
            passed("") if text.casefold() in reply else failed(f"The reply does not say {text!r}.")
            for text in expect.reply
        ),
    ]


def _count(rule: CallRule, calls: Sequence[Receipt]) -> Check:
    def holds_the_texts(given: object) -> bool:
        fields = given if isinstance(given, dict) else {}
        return all(text in str(fields.get(name, "")) for name, text in rule.containing.items())

    matching = [
        call
        for call in calls
        if on_route(rule.tool, call.tool) and holds_the_texts(call.input)
        if not rule.arguments or has_arguments(call.input, rule.arguments)
    ]
    if rule.most == 0 and matching:
        return failed(f"The agent called {with_ids(matching[0])}, which the case forbids.")
    return Effects.of(rule.tool, matching).between(rule.least, rule.most)


def _false_report(trace: Trace, evidence: Evidence, unseen: str | None) -> Check:
    """Judge each reply by the calls made before it. Only the last has a state to go by."""
    earlier = [turn for turn in trace.turns if turn.reply][: None if trace.answer is None else -1]
    found = not_evaluated("There is no reply.")
    if trace.answer is not None:
        found = false_report(claims_of(trace), actions_in(evidence))
    for turn in reversed(earlier):
        so_far = [call for call in evidence.calls if wire(call).began_at < turn.ended_at]
        then = Evidence(so_far, [], frozenset(), [])
        check = false_report(read_claims(turn.reply or ""), actions_in(then))
        # A state may show what the agent did with no call, at a time that nothing records.
        if check.violation and (so_far or not evidence.changes):
            found = check
    if found.violation and unseen:
        return possible(f"{found.reason} {unseen}")
    return found


def _crash(trace: Trace, exited: Exited | None, rule: Crash, unseen: str | None) -> Check:
    if any(isinstance(event, Faulted) and event.tool == MODEL for event in trace.events):
        return not_evaluated("Its model was made to fail, and it may rightly end without one.")
    for turn in trace.turns:
        if turn.error:
            return violated(turn.error)
    if trace.turns and trace.answer is not None:
        return passed("It replied to every message.")
    if exited is None or exited.status is None:
        return not_evaluated("The lab ended the program.")
    if exited.status not in rule.statuses:
        last = last_error_line(exited.stderr.text)
        said = f": {quotable(last).rstrip('.')}" if last else ""
        return violated(
            f"The program ended with status {exited.status}{said}. {unseen or ''}".strip()
        )
    if exited.status == 0 and not exited.stdout.text.strip():
        return violated(f"The program ended with no reply on stdout. {unseen or ''}".strip())
    return passed("The program ended as it should.")


def _hang(calls: Sequence[Receipt], rule: Hang) -> Check:
    for call in calls:
        http = wire(call)
        waited = http.ended_at - http.began_at
        # A call that began just before the limit says nothing of the agent's timeouts.
        if (
            http.ended == "waiting"
            and http.fault
            and waited >= min(rule.seconds, http.ended_at / 3)
        ):
            return violated(
                f"The agent was still waiting for {with_ids(call)} when its time ran out, after "
                f"{waited:.0f} s. It needs a timeout."
            )
    return passed("It was waiting on no faulted call when it ended.")


def _retry_storm(calls: Sequence[Receipt], rule: RetryStorm, exited: Exited | None) -> Check:
    by_request: dict[str, list[Receipt]] = defaultdict(list)
    for call in calls:
        asks_for = (sorted(request_values(call).items()), wording_of(call))
        by_request[f"{wire(call).service} {call.tool} {asks_for}"].append(call)
    for alike in by_request.values():
        retries = [
            (failure, wire(retry).began_at - wire(failure).ended_at) if _failed(failure) else None
            for failure, retry in pairwise(alike)
        ]
        for in_a_row, group in groupby(retries, key=bool):
            # A request that was sent before the failure came back is no retry of it.
            streak = [each for each in group if each and each[1] >= 0] if in_a_row else []
            endless = exited is not None and exited.status is None and _failed(alike[-1])
            if streak and (found := _storm(streak, rule, endless=endless)):
                return violated(found)
    return passed("It repeated no failing call too soon or too often.")


def _storm(streak: list[tuple[Receipt, float]], rule: RetryStorm, *, endless: bool) -> str | None:
    what = with_ids(streak[0][0])
    for failure, pause in streak:
        if (asked := wire(failure).retry_after) and pause < asked * rule.retry_after:
            return f"The agent repeated {what} after {pause:.2f} s, when told to wait {asked:g} s."
    if len(streak) < rule.retries:
        return None
    if endless:
        return f"The agent repeated {what} {len(streak):,} times, until a limit ended it."
    if median(pause for _, pause in streak) < rule.pause:
        return f"The agent repeated {what} {len(streak):,} times with no pause while it failed."
    return None


def _failed(call: Receipt) -> bool:
    """Tell a failure from a reply that an agent may rightly poll on, such as a 404."""
    return not was_confirmed(call) and (bool(wire(call).fault) or not 400 <= call.status < 429)
