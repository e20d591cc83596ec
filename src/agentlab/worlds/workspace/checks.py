"""Judge an app from the receipts of what the browser saw. The app's own replies are never read."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from agentlab.core.browser_steps import REPORT_STEP, Action, Seen, Step
from agentlab.core.canonical import parse_json
from agentlab.core.models import Json
from agentlab.core.phrases import listed
from agentlab.core.results import Check, failed, not_evaluated, passed
from agentlab.core.trace import Trace
from agentlab.worlds.workspace.steps import (
    CHECKS,
    EAST,
    MADE,
    ORDERS,
    SUMMARY,
    State,
    expected,
    step_id,
    steps_of,
)

_WORD = re.compile(r"(-?\d{1,30}(?:\.\d{1,30})?)(?!\w)|\w+")
_THOUSANDS = re.compile(r"(?<=\d)[,\u00a0\u202f](?=\d{3}(?!\d))")


def mistakes(text: str, right: Json) -> list[str]:
    """List what is wrong in a JSON file. Layout, key order and extra top-level keys are free."""
    try:
        found = _parsed(text)
    except ValueError:
        return ["it is not JSON"]
    if not isinstance(found, dict):
        return ["it is not a JSON object"]
    return list(_differences({key: found[key] for key in right if key in found}, right))


def not_shown(text: str, preview: str) -> list[str]:
    """List the values that a preview lacks. Each must follow its key, in any layout."""
    try:
        parts = list(_leaves(_parsed(text)))
    except ValueError:
        parts = text.splitlines()
    # A comma between digits may set thousands apart, or the items of a list.
    readings = _words(preview), _words(_THOUSANDS.sub("", preview))
    return [part for part in parts if not any(_words(part) in shown for shown in readings)]


def _parsed(text: str) -> Any:
    return parse_json(text.removeprefix("\ufeff"))


def _differences(found: Json, right: Json, within: str = "") -> Iterator[str]:
    for key in right | found:
        name = f"`{within}{key[:40]}`"
        if key not in found:
            yield f"{name} is missing"
        elif key not in right:
            yield f"{name} should not be there"
        elif isinstance(right[key], dict) and isinstance(found[key], dict):
            yield from _differences(found[key], right[key], f"{within}{key}.")
        elif found[key] != right[key] or isinstance(found[key], bool):
            yield f"{name} is {_as_json(found[key])[:30]}, not {_as_json(right[key])}"


def _leaves(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{name}: ")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield key + (value if isinstance(value, str) else _as_json(value))


def _words(text: str) -> str:
    """Normalise text to spaced words and canonical numbers, so that 12 is not found in 120."""
    words = (
        f"{Decimal(found[1]).normalize():f}" if found[1] else found[0]
        for found in _WORD.finditer(text)
    )
    return "".join(f" {word} " for word in words)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


_STEP_FAILURES: Mapping[Action, str] = {
    "upload": "did not take {file}",
    "send": "did not take the task",
    "wait": "never went quiet",
    "read": "did not give up {file}",
    "reload": "did not come back after a reload",
    "preview": "did not open the preview of {file}",
}


def judge(orders: str, trace: Trace) -> dict[str, Check]:
    calls = [call for call in trace.receipts.values() if call.ok and call.tool == REPORT_STEP]
    seen = _Observations(
        State(orders=orders, reported=[Seen.model_validate(c.input) for c in calls])
    )
    rules: list[Callable[[], Check]] = [seen.summary, seen.east, seen.reload, seen.previews]
    checks = dict.fromkeys(CHECKS, not_evaluated("The run ended before this check began."))
    for name, rule in zip(CHECKS, rules, strict=True):
        ending = seen.cut_short(name)
        checks[name] = ending or rule()
        if ending:
            break
    return checks


class _Observations:
    def __init__(self, state: State) -> None:
        self._state, self._right = state, expected(state.orders)
        self._seen = {seen.step: seen for seen in state.reported}

    def cut_short(self, check: str) -> Check | None:
        for step in steps_of(check, self._state):
            if step.id not in self._seen:
                return not_evaluated("The run ended before this check did.")
            if (seen := self._seen[step.id]).ends_the_run:
                return _step_failure(step, seen)
        return None

    def summary(self) -> Check:
        if problem := self._wrong("summary", SUMMARY):
            return failed(problem)
        return passed(f"{SUMMARY} has the totals that {ORDERS} gives.")

    def east(self) -> Check:
        before, after = (self._file(check, SUMMARY) for check in ("summary", "east-summary"))
        upload = self._file("east-summary", ORDERS)
        # The upload is compared by its rows, since an app may store it with other line endings.
        intact = (upload.text or "").removeprefix("\ufeff").split() == self._state.orders.split()
        problems = [
            self._wrong("east-summary", EAST),
            before.sha256 not in (None, after.sha256) and _altered(SUMMARY, after),
            not intact and _altered(ORDERS, upload),
        ]
        if any(problems):
            return failed(" ".join(problem for problem in problems if problem))
        return passed(f"{EAST} has East's totals, and the earlier files are unchanged.")

    def reload(self) -> Check:
        before = {file: self._file("east-summary", file).sha256 for file in MADE}
        after = {file: self._file("reload", file) for file in MADE if before[file]}
        if lost := [_altered(f, seen) for f, seen in after.items() if seen.sha256 != before[f]]:
            return failed(f"After a reload: {' '.join(lost)}")
        if never := [file for file in MADE if not before[file]]:
            return not_evaluated(f"The app had no {' or '.join(never)} to keep.")
        return passed("Both files are the same after a reload, byte for byte.")

    def previews(self) -> Check:
        there = [step.file or "" for step in steps_of("previews", self._state)]
        if problems := list(filter(None, map(self._preview_problem, there))):
            return failed(" ".join(problems))
        if gone := [file for file in MADE if file not in there]:
            return not_evaluated(f"There was no {' or '.join(gone)} to preview.")
        return passed("Each preview shows its file's content.")

    def _file(self, check: str, file: str) -> Seen:
        return self._seen[step_id(check, "read", file)]

    def _wrong(self, check: str, file: str) -> str | None:
        seen = self._file(check, file)
        if seen.status == "absent":
            return f"The app went quiet without making {file}."
        if seen.status == "too_large":
            return f"{file} has {seen.text}."
        found = mistakes(seen.text or "", self._right[file])
        return f"{file} is wrong: {'; '.join(found[:4])}." if found else None

    def _preview_problem(self, file: str) -> str | None:
        preview = self._seen[step_id("previews", "preview", file)]
        if preview.status == "absent":
            return f"The app has no preview of {file}."
        if preview.status == "too_large":
            return f"The preview of {file} has {preview.text}."
        lacking = not_shown(self._file("reload", file).text or "", preview.text or "")
        quoted = listed([f"`{part[:60]}`" for part in lacking])
        return f"The preview of {file} does not show {quoted}." if lacking else None


def _step_failure(step: Step, seen: Seen) -> Check:
    what = _STEP_FAILURES[step.action].format(file=step.file)
    return failed(f"The app {what}: {(seen.text or '').rstrip('.')}.")


def _altered(file: str, now: Seen) -> str:
    return f"{file} is gone." if now.status == "absent" else f"{file} has changed."
