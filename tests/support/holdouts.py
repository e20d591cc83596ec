"""What a repair's holdout is made of, for tests that look for it where it must not be."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Holdout:
    """The IDs are of one run. `traces` would give any run away, and `private` may never show."""

    experiment: str
    run: str
    trial: str | None
    job: str
    traces: set[str]
    private: set[str]


def holdout_of(sql, repair):
    frozen = repair.tries[-1].frozen
    rows = sql.execute(
        "SELECT jobs.run_id, runs.trial_id, jobs.id FROM jobs"
        " LEFT JOIN runs ON runs.id = jobs.run_id WHERE experiment_id = %s",
        [frozen.holdout_id],
    ).fetchall()
    traces = {each[:13] for row in rows for each in row if each}
    return Holdout(frozen.holdout_id, *rows[0], traces, {frozen.secret, str(Path.cwd())})


def found_in(text, wanted, *, asked=""):
    """An error may repeat what it was `asked` for."""
    return [each for each in wanted if each in text and each not in asked]
