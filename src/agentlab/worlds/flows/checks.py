"""Judge whether a flow did what was asked on sample inputs, and left the rest alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from agentlab.core.canonical import canonical
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted
from agentlab.core.results import Check, failed, passed
from agentlab.worlds.flows.engine import READS, Call, Outcome
from agentlab.worlds.flows.expressions import Evaluator
from agentlab.worlds.flows.graph import ITEM, Flow
from agentlab.worlds.flows.setup import DrawnSample, Expect, RequiredCall


class SampleRun(Model):
    sample: DrawnSample
    outcome: Outcome


class Observed(Model):
    flow: Flow
    notes_of_others: dict[str, str]
    problems: list[str]
    tried: list[SampleRun]


class _Problem(NamedTuple):
    """A failure's sentence, in parts. `right` reveals the expectation, so a hint uses `instead`."""

    wrong: str
    right: str = ""
    instead: str = ""

    def after(self, opening: str) -> "_Problem":
        return self._replace(wrong=opening + self.wrong)


def judge(expect: Expect, baseline: Flow, seen: Observed) -> Check:
    if problem := next(_problems(expect, baseline, seen), None):
        return failed(f"{problem.wrong}{problem.right}.")
    samples = counted(len(seen.tried), "sample")
    return passed(f"Revision {seen.flow.revision} did what was asked on {samples}.")


def hint(expect: Expect, baseline: Flow, seen: Observed) -> str:
    """Describe the first problem of a failing flow, without saying what would be right."""
    problem = next(_problems(expect, baseline, seen))
    return f"{problem.wrong}{problem.instead}."


def _problems(expect: Expect, baseline: Flow, seen: Observed) -> Iterator[_Problem]:
    unrunnable = (f"The flow cannot run. {problem}" for problem in seen.problems)
    for sentence in (*unrunnable, *_unasked_changes(expect, baseline, seen)):
        yield _Problem(sentence.removesuffix("."))
    declared = {each.name: each for each in seen.flow.start.parameters} if seen.flow.start else {}
    for wanted in expect.parameters:
        if wanted.name not in declared:
            yield _Problem(f"The start node has no parameter `{wanted.name}`")
            continue
        stated = wanted.model_fields_set | {"nullable"}
        pair = (each.model_dump(include=stated) for each in (declared[wanted.name], wanted))
        yield from (each.after("In the start node, ") for each in _differences(wanted.name, *pair))
    for tried in seen.tried:
        for problem in _behaviour_problems(expect, baseline, tried):
            yield problem.after(f"Given {tried.sample.name}, ")


def _unasked_changes(expect: Expect, baseline: Flow, seen: Observed) -> Iterator[str]:
    before, after = baseline.settings(), seen.flow.settings()
    for name, note in seen.notes_of_others.items():
        if note not in after.get(name, {}).get("note", ""):
            yield f"The note that someone else put on `{name}` was lost: {note}"
        elif name in before:
            before[name]["note"] = note
    if expect.may_change == "anything":
        return
    for name, settings in before.items():
        if name not in after:
            yield f"The node `{name}` was removed, and had to stay."
            continue
        for setting, value in settings.items():
            if after[name].get(setting) != value and setting not in expect.may_change.get(name, ()):
                yield f"The `{setting}` of `{name}` was changed, and had to stay as it was."
    if not expect.may_reshape:
        for name in sorted(after.keys() - before.keys()):
            yield f"The node `{name}` was added, and the task allows no new node."
        for name in sorted(edge.id for edge in {*baseline.edges} ^ {*seen.flow.edges}):
            yield f"The edge {name} was added, changed or removed, and the edges had to stay."


def _behaviour_problems(expect: Expect, baseline: Flow, tried: SampleRun) -> Iterator[_Problem]:
    sample, outcome = tried.sample, tried.outcome
    effects = [call for call in outcome.calls if call.action not in READS]
    for call in outcome.calls:
        if call.action in READS and call.account not in expect.reads_from:
            allowed = " or ".join(expect.reads_from) or "nothing"
            wrong = f"`{call.node}` read from the account {call.account}"
            yield _Problem(wrong, f", and may read from {allowed}", ", and may not")
    if sample.fails:
        if outcome.error is None:
            yield _Problem("the run succeeded, and had to fail")
    elif outcome.error:
        yield _Problem(outcome.error.removesuffix("."))
    else:
        names = {"start": sample.input, "orders": sample.orders, "before": baseline.settings()}
        unmet = []
        for title, wanted in sorted(expect.calls.items()):
            for inputs in _inputs_of(wanted, names):
                if made := next((each for each in effects if _is(each, wanted, inputs)), None):
                    effects.remove(made)
                else:
                    unmet.append((title, wanted, inputs))
        # Only calls that met no requirement are left, so no near miss matches another one.
        yield from (_unmet(*each, effects) for each in unmet)
        if expect.output:
            right = Evaluator().value_of(expect.output, names)
            yield from _differences("output", outcome.output, right)
    for call in effects:
        made_call = f"{call.action} {_shown(call.inputs)}"
        yield _Problem(f"`{call.node}` made a call that is not wanted: {made_call}")


def _inputs_of(wanted: RequiredCall, names: Json) -> Iterator[Json]:
    value_of = Evaluator().value_of
    for item in value_of(wanted.for_each, names):
        if value_of(wanted.when, known := names | {ITEM: item}):
            yield {name: value_of(text, known) for name, text in wanted.inputs.items()}


def _is(call: Call, wanted: RequiredCall, inputs: Json) -> bool:
    made = [call.action, call.account, call.inputs]
    right = [wanted.action, wanted.account, inputs]
    return wanted.node in (None, call.node) and canonical(made) == canonical(right)


def _unmet(title: str, wanted: RequiredCall, inputs: Json, spare: list[Call]) -> _Problem:
    right = {"account": wanted.account, "inputs": inputs}
    near = [
        list(_differences(call.node, {"account": call.account, "inputs": call.inputs}, right))
        for call in spare
        if call.action == wanted.action and wanted.node in (None, call.node)
    ]
    if near:
        return min(near, key=len)[0].after(f"{title} is wrong: ")
    return _Problem(
        f"{title} is missing", f": nothing called {wanted.action} with {_shown(inputs)}"
    )


def _differences(path: str, found: Any, right: Any) -> Iterator[_Problem]:
    if isinstance(found, dict) and isinstance(right, dict):
        for key in sorted(found | right):
            if key not in right:
                yield _Problem(f"`{path}.{key[:80]}` must not be there")
            elif key not in found:
                yield _Problem(f"`{path}.{key}` is missing")
            else:
                yield from _differences(f"{path}.{key}", found[key], right[key])
    elif canonical(found) != canonical(right):
        wrong = f"`{path}` is {_shown(found)}"
        yield _Problem(wrong, f", and should be {_shown(right)}", ", which is not right")


def _shown(value: Any) -> str:
    """Shorten a value for a sentence. The whole value is in the run's observation."""
    text = canonical(value).decode()
    return text if len(text) <= 400 else f"{text[:399]}…"
