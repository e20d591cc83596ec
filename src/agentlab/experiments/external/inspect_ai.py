"""Read Inspect's logs, in its `.eval` and `.json` formats, and the CSV of its samples table."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import BaseModel, Field

from agentlab.core.phrases import listed
from agentlab.experiments.external.rows import Refusal, Row, quoted

# Inspect compresses its archives with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_SCORE_COLUMN = "score_"


class _Score(BaseModel):
    value: Any


class _Sample(BaseModel):
    id: int | str
    epoch: int
    scores: dict[str, _Score] | None = None

    @property
    def values(self) -> dict[str, Any]:
        """The sample's values by scorer. A scorer with several names each as `scorer.key`."""
        found: dict[str, Any] = {}
        for name, score in (self.scores or {}).items():
            if isinstance(score.value, dict):
                found |= {f"{name}.{key}": value for key, value in score.value.items()}
            else:
                found[name] = score.value
        return found


class _Dataset(BaseModel):
    sample_ids: list[int | str] | None = None


class _Config(BaseModel):
    epochs: int | None = Field(default=None, le=10_000)


class _Eval(BaseModel):
    task: str
    task_version: int | str = 0
    model: str
    dataset: _Dataset = _Dataset()
    config: _Config = _Config()


class _Log(BaseModel):
    status: str
    eval: _Eval
    samples: list[_Sample] | None = None


def read_archive(path: Path, limit: int) -> Any:
    """Read an `.eval` file as the document that a `.json` log holds, without the transcripts."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [archive.getinfo(name) for name in ("header.json", "summaries.json")]
            if sum(member.file_size for member in members) > limit:
                raise Refusal(f"its summaries unpack to over {limit >> 20} MiB.", "Split the task.")
            header, samples = (json.loads(archive.read(member)) for member in members)
        return {**header, "samples": samples}
    except KeyError:
        raise Refusal(
            "this archive is not a finished Inspect log.",
            "Wait for the evaluation to end. Save a spreadsheet as CSV.",
        ) from None
    except (zipfile.BadZipFile, ZstdError, EOFError, RuntimeError, TypeError, ValueError):
        raise Refusal(
            "this archive is damaged or cut short.", "Copy it again. Save a spreadsheet as CSV."
        ) from None


def log_rows(document: Any, scorer: str | None) -> Iterator[Row]:
    """Yield a row for each sample. One that has no score, or was never run, is unjudged."""
    log = _Log.model_validate(document)
    if not log.samples:
        raise Refusal("this Inspect log has no samples.", "Run it without --no-log-samples.")
    chosen = _choose({name for sample in log.samples for name in sample.values}, scorer)

    def row(sample_id: int | str, epoch: int, value: Any) -> Row:
        unscored = value is None or (isinstance(value, float) and math.isnan(value))
        return Row(
            place=f"sample {quoted(str(sample_id))} (epoch {epoch})",
            case=f"{log.eval.task}/{sample_id}",
            agent=log.eval.model,
            passed="" if unscored else str(value),
            case_version=str(log.eval.task_version),
            evaluator=chosen,
            exported=True,
        )

    # A sample that was run again is listed again, and its last result stands.
    values = {(sample.id, sample.epoch): sample.values.get(chosen) for sample in log.samples}
    yield from (row(*key, value) for key, value in values.items())
    if log.status != "success":
        for epoch in range(1, (log.eval.config.epochs or 1) + 1):
            planned = log.eval.dataset.sample_ids or ()
            yield from (row(each, epoch, None) for each in planned if (each, epoch) not in values)


def is_table(header: Sequence[str]) -> bool:
    return {"eval_id", "id", "epoch"} <= set(header)


def table_rows(
    header: Sequence[str], body: Iterable[tuple[int, list[str]]], scorer: str | None
) -> Iterator[Row]:
    """Yield the rows of a samples table.

    Each model is an agent, unless a model has two evaluations of one task. Then each log is an
    agent.
    """
    scores = (name for name in header if name.startswith(_SCORE_COLUMN))
    chosen = _choose({name.removeprefix(_SCORE_COLUMN) for name in scores}, scorer)
    rows = [(line, dict(zip(header, cells, strict=False))) for line, cells in body]
    logs = {(row.get("model"), row.get("task_name"), row.get("eval_id")) for _, row in rows}
    by_model = "model" in header and len(logs) == len({log[:2] for log in logs})
    for line, row in rows:
        log = PureWindowsPath(row.get("log", "")).stem or row.get("eval_id", "")
        yield Row(
            place=f"line {line}",
            case="/".join(filter(None, [row.get("task_name"), row.get("id")])),
            agent=row.get("model", "") if by_model else log,
            passed=row.get(_SCORE_COLUMN + chosen, ""),
            case_version=row.get("task_version", ""),
            exported=True,
        )


def _choose(scorers: set[str], wanted: str | None) -> str:
    if not scorers:
        return ""
    if wanted in scorers or (wanted is None and len(scorers) == 1):
        return wanted or scorers.pop()
    problem = f"there is no scorer {quoted(wanted)}" if wanted else "there are several scorers"
    raise Refusal(f"{problem}.", f"Give --scorer with one of {listed(sorted(scorers))}.")
