"""The four checks, each from the receipts of what the host saw. No reply of the app is read."""

from collections.abc import Callable, Mapping

from agentlab.core.browser_steps import REPORT_STEP, Action, Seen, Step
from agentlab.core.phrases import listed
from agentlab.core.results import Check, failed, not_evaluated, passed
from agentlab.core.trace import Trace
from agentlab.worlds.workspace.content import mistakes, not_shown
from agentlab.worlds.workspace.orders import EAST, ORDERS, SUMMARY, expected
from agentlab.worlds.workspace.script import CHECKS, MADE, State, step_id, steps_of

_MISHAPS: Mapping[Action, str] = {
    "upload": "did not take {file}",
    "send": "did not take the task",
    "wait": "never went quiet",
    "read": "did not give up {file}",
    "reload": "did not come back after a reload",
    "preview": "did not open the preview of {file}",
}


def judge(orders: str, trace: Trace) -> dict[str, Check]:
    calls = [call for call in trace.receipts.values() if call.ok and call.tool == REPORT_STEP]
    seen = _Sightings(State(orders=orders, reported=[Seen.model_validate(c.input) for c in calls]))
    rules: list[Callable[[], Check]] = [seen.summary, seen.east, seen.reload, seen.previews]
    checks = dict.fromkeys(CHECKS, not_evaluated("The run ended before this check began."))
    for name, rule in zip(CHECKS, rules, strict=True):
        ending = seen.cut_short(name)
        checks[name] = ending or rule()
        if ending:
            break
    return checks


class _Sightings:
    def __init__(self, state: State) -> None:
        self._state, self._right = state, expected(state.orders)
        self._seen = {seen.step: seen for seen in state.reported}

    def cut_short(self, check: str) -> Check | None:
        for step in steps_of(check, self._state):
            if step.id not in self._seen:
                return not_evaluated("The run ended before this check did.")
            if (seen := self._seen[step.id]).ends_the_visit:
                return _mishap(step, seen)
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
        if problems := list(filter(None, map(self._misshown, there))):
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

    def _misshown(self, file: str) -> str | None:
        preview = self._seen[step_id("previews", "preview", file)]
        if preview.status == "absent":
            return f"The app has no preview of {file}."
        if preview.status == "too_large":
            return f"The preview of {file} has {preview.text}."
        lacking = not_shown(self._file("reload", file).text or "", preview.text or "")
        quoted = listed([f"`{part[:60]}`" for part in lacking])
        return f"The preview of {file} does not show {quoted}." if lacking else None


def _mishap(step: Step, seen: Seen) -> Check:
    what = _MISHAPS[step.action].format(file=step.file)
    return failed(f"The app {what}: {(seen.text or '').rstrip('.')}.")


def _altered(file: str, now: Seen) -> str:
    return f"{file} is gone." if now.status == "absent" else f"{file} has changed."
