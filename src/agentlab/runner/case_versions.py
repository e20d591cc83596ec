"""Holding a case to its version, so that results under one name and number can be compared."""

import json

from sqlalchemy import exists, func, select

from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.phrases import listed
from agentlab.store.files import fetch_files
from agentlab.store.lab import Lab
from agentlab.store.tables import grants, jobs, runs

_EXEMPT = {"title", "suites", "template", "reference", "controls", "code"}
"""Python has versions of its own. The rest change neither what an agent meets nor its verdict."""
_REHEARSED = b'"rehearsal":true'


def require_same_case_version(lab: Lab, case: Case) -> None:
    """Only a case read from a file can have changed, and only a judged run of this lab binds it.

    An imported run has no grant, and the runs of `case check` are part of drafting.
    """
    if case.folder is None:
        return
    rehearsed = exists().where(jobs.c.run_id == runs.c.id, jobs.c.spec.contains(_REHEARSED))
    judged = (
        select(runs.c.snapshot_sha256)
        .where(runs.c.case_id == case.id, runs.c.verdict.in_(("pass", "fail")), ~rehearsed)
        .where(exists().where(grants.c.trial_id == runs.c.trial_id))
    )
    # The newest run nearly always settles it, and then the others are not read.
    queries = (
        judged.order_by(runs.c.started_at.desc()).limit(1),
        judged.group_by(runs.c.snapshot_sha256).order_by(func.max(runs.c.started_at).desc()),
    )
    used = set()
    with lab.database.reading() as connection:
        for digest in (each for query in queries for each in connection.scalars(query).all()):
            earlier = _case_in(fetch_files(connection, [digest]).get(digest, b""))
            used.add(earlier.version if earlier else 0)
            if earlier and earlier.version == case.version:
                if not (keys := _changed(earlier, case)):
                    return
                raise BadInput(
                    "case_changed",
                    f"Case {case.id} has changed in {listed(keys)} since version {case.version} "
                    f"was run. Raise `version` to {max(used) + 1} in the file that defines it, or "
                    "undo the change.",
                )


def _case_in(snapshot: bytes) -> Case | None:
    """A damaged snapshot is for its own run's seal to report."""
    try:
        return Case.model_validate(json.loads(snapshot)["case"])
    except (ValueError, KeyError, TypeError):
        return None


def _changed(earlier: Case, case: Case) -> list[str]:
    before: Json = earlier.model_dump(exclude=_EXEMPT)
    now: Json = case.model_dump(exclude=_EXEMPT)
    keys = now | before
    return [f"`{key}`" for key in keys if canonical(now.get(key)) != canonical(before.get(key))]
