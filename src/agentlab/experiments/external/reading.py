"""Read files of results as attempts: find each file's format, and check its rows."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from agentlab.core.errors import BadInput
from agentlab.core.models import explain
from agentlab.experiments.external import inspect_ai, promptfoo, spreadsheet
from agentlab.experiments.external.rows import Refusal, Row, quoted
from agentlab.experiments.results import Attempt

MAX_BYTES = 256 << 20
MAX_ROWS = 200_000
MAX_AGENTS = 50

# C and I are Inspect's "correct" and "incorrect", and its "no answer" is N.
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "c", "correct"), True),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "i", "incorrect"), False),
    **dict.fromkeys(("", "error", "errored", "skip", "skipped"), None),
    **dict.fromkeys(("nan", "null", "none", "na", "n/a", "#n/a", "<na>"), None),
}
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0+)?(?:[eE][-+]?0+)?")
_PARTIAL = re.compile(r"[-+]?\d*[.,]?\d+ ?%?|p|partial", re.IGNORECASE)
_JSON = re.compile(r'\s*\{\s*"')


def read_attempts(
    paths: Sequence[Path], scorer: str | None = None
) -> tuple[list[str], list[Attempt]]:
    """Return the agents in order of appearance, baseline first, and an attempt for each row."""
    files = {}
    for path in {path.resolve(): path for path in paths}.values():
        with _naming(path):
            files[path] = list(islice(_rows(path, scorer), MAX_ROWS + 1))
            if not files[path]:
                raise Refusal("there are no rows of results.", "Add a row for each run.")
    collector = _Collector()
    for path, rows in _with_distinct_agents(files).items():
        with _naming(path):
            for row in rows:
                collector.add(row, f"{row.place} of {path}" if len(files) > 1 else row.place)
    return list(dict.fromkeys(each.agent for each in collector.attempts)), collector.attempts


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        problem, next_step = refusal.args
        raise BadInput("invalid_input", f"{path}: {problem}", next_step) from None
    except ValidationError as error:
        raise BadInput("invalid_input", f"{path}: {explain(error)}.", "Export it again.") from None
    except OSError as error:
        raise BadInput(
            "unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None


def _rows(path: Path, scorer: str | None) -> Iterator[Row]:
    with path.open("rb") as file:
        if (start := file.read(4)) == b"PK\x03\x04":
            return inspect_ai.log_rows(inspect_ai.read_archive(path, MAX_BYTES), scorer)
        raw = start + file.read(MAX_BYTES)
    if len(raw) > MAX_BYTES:
        raise BadInput(
            "too_large",
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.",
            "Keep only the columns case, agent and passed, or use Inspect's .eval format.",
        )
    text = spreadsheet.decoded(raw)
    return _json_rows(text, scorer) if _JSON.match(text) else spreadsheet.rows(text, scorer)


def _json_rows(text: str, scorer: str | None) -> Iterator[Row]:
    match _documents(text):
        case [{"eval": dict()} as log]:
            return inspect_ai.log_rows(log, scorer)
        case [{"results": {"results": list(results)}}] | [{"results": list(results)}]:
            return promptfoo.result_rows(results)
        case [{"success": _, "provider": _}, *_] as results:
            return promptfoo.result_rows(results)
    raise Refusal(
        "this JSON is neither an Inspect log nor promptfoo's results.",
        "Give a CSV with the columns case, agent and passed.",
    )


def _documents(text: str) -> list[object]:
    """Parse one JSON value, or one on each line."""
    decoder, space, documents, at = json.JSONDecoder(), re.compile(r"\s*"), [], 0
    try:
        while (gap := space.match(text, at)) and gap.end() < len(text):
            document, at = decoder.raw_decode(text, gap.end())
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"this is not valid JSON: {error}.", "Export it again.") from None
    return documents


def _with_distinct_agents(files: dict[Path, list[Row]]) -> dict[Path, list[Row]]:
    """Add the file's name to an agent that two exports hold for the same case."""
    sources = defaultdict(set)
    for path, rows in files.items():
        for row in rows:
            if row.exported:
                sources[row.agent, row.case].add(path)
    shared = {agent for (agent, _), paths in sources.items() if len(paths) > 1}
    stems = Counter(path.stem for path in files)
    named = {}
    for path, rows in files.items():
        label = path.stem if stems[path.stem] == 1 else path
        named[path] = [
            replace(row, agent=f"{row.agent} ({label})") if row.agent in shared else row
            for row in rows
        ]
    return named


class _Collector:
    """Turns rows into attempts, and refuses a row that contradicts an earlier one."""

    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self._spellings: dict[str, dict[str, tuple[str, str]]] = {"agent": {}, "case": {}}
        self._versions: dict[tuple[str, str], tuple[str, str]] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()

    def add(self, row: Row, place: str) -> None:
        self._check_names(row, place)
        if (passed := _passed(row)) is not None:
            self._check_versions(row, place)
        if len(self.attempts) >= MAX_ROWS or len(self._spellings["agent"]) > MAX_AGENTS:
            raise Refusal(
                f"{row.place} is past the limit of {MAX_ROWS:,} rows and {MAX_AGENTS} agents.",
                "Keep the agents that you want to compare.",
            )
        repeat = self._repeats[row.agent, row.case]
        self._repeats[row.agent, row.case] += 1
        template = row.template.casefold() or None
        self.attempts.append(
            Attempt(agent=row.agent, case=row.case, repeat=repeat, passed=passed, template=template)
        )

    def _check_names(self, row: Row, place: str) -> None:
        for column, name in (("agent", row.agent), ("case", row.case)):
            if not name:
                raise Refusal(f"{row.place} has no {column}.", "Fill it in, or remove the line.")
            key = name if row.exported else name.casefold()
            first, first_place = self._spellings[column].setdefault(key, (name, place))
            if first != name:
                raise Refusal(
                    f"the {column} {quoted(name)} on {row.place} differs only in letter case from "
                    f"{quoted(first)} on {first_place}.",
                    f"Spell them alike if they are one {column}, or else rename one.",
                )

    def _check_versions(self, row: Row, place: str) -> None:
        for column, version in (("case_version", row.case_version), ("evaluator", row.evaluator)):
            first, first_place = self._versions.setdefault((row.case, column), (version, place))
            if first != version:
                raise Refusal(
                    f"the case {quoted(row.case)} has {column} {quoted(first)} on {first_place} "
                    f"and {quoted(version)} on {row.place}, which cannot be compared.",
                    "Run every agent on the same version.",
                )


def _passed(row: Row) -> bool | None:
    if number := _ZERO_OR_ONE.fullmatch(row.passed):
        return number[1] == "1"
    if row.passed.casefold() in _WORDS:
        return _WORDS[row.passed.casefold()]
    column = "" if row.exported else " under `passed`"
    if _PARTIAL.fullmatch(row.passed[:40]):
        raise Refusal(
            f"{row.place} has the score {quoted(row.passed)}{column}.",
            "Decide what counts as a pass, and write 1 or 0 for each run.",
        )
    raise Refusal(
        f"{row.place} has {quoted(row.passed)}{column}.",
        "Write true or false, 1 or 0, yes or no, or pass or fail. Leave an unjudged run blank.",
    )
