"""Load and count the cases of a suite, or of one of its splits."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from agentlab.cases.catalogue import Catalogue, Source, read_catalogue
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text
from agentlab.core.phrases import listed


def load_suite(name: str, catalogue: Catalogue | None = None) -> list[Case]:
    """Load `SUITE` or `SUITE/SPLIT`, in order of ID and row. A broken member raises its error."""
    catalogue = catalogue or read_catalogue()
    for path, error in catalogue.broken_suites.items():
        if _mentions(path, name):
            raise error
    # A suite file says which of its cases belong, so the others need not be generated.
    loaded = catalogue.load_each(
        case_id
        for case_id, sources in catalogue.sources.items()
        if any(not each.suite or _may_join(each, case_id, name) for each in sources)
    )
    for case_id, found in loaded.items():
        if isinstance(found, BadInput) and any(
            _may_join(each, case_id, name) for each in catalogue.sources[case_id]
        ):
            raise found
    cases = [case for case in loaded.values() if isinstance(case, Case) and name in case.suites]
    if not cases:
        raise _unknown(name, list(_sizes(catalogue.load_all().values())))
    return sorted(cases, key=lambda case: case.file_id)


def suite_sizes() -> dict[str, int]:
    """Count the cases that load, in every suite and split."""
    return _sizes(read_catalogue().load_all().values())


def _sizes(found: Iterable[Case | BadInput]) -> dict[str, int]:
    counts = Counter(name for case in found if isinstance(case, Case) for name in case.suites)
    return dict(sorted(counts.items()))


def _may_join(source: Source, case_id: str, name: str) -> bool:
    if source.suite is None:
        return _mentions(source.path, name)
    splits = [split for split, ids in source.suite.suites.items() if case_id in ids]
    return any(name in (split, split.partition("/")[0]) for split in splits)


def _mentions(path: Path, name: str) -> bool:
    """Search a file's text for a suite's name, since a broken file cannot be parsed for it."""
    return bool(re.search(rf"""(^|["']){re.escape(name)}(["'/]| *=)""", read_text(path), re.M))


def _unknown(name: str, known: list[str]) -> BadInput:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return BadInput(
        "unknown_suite",
        f"No case belongs to a suite or split named {name[:80]!r}.",
        f"{hint}There are {listed(known, most=20)}.",
    )
