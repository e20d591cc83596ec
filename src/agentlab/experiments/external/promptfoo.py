"""Read promptfoo's results, as it writes them in JSON, JSON Lines and CSV."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel, Field

from agentlab.core.canonical import sha256
from agentlab.experiments.external.rows import Row

_ASSERTION_FAILED, _ERROR = 1, 2
_LONGEST_NAME = 80
_COLUMN = re.compile(r"\[([^\]]+)\] (.*)", re.DOTALL)
_MARK = re.compile(r"\[(PASS|FAIL|ERROR)\]")


class _Named(BaseModel):
    id: str | None = None
    label: str | None = None


class _Test(BaseModel):
    description: str | None = None
    vars: dict[str, Any] | None = None
    assertions: Any = Field(default=None, alias="assert")


class _Result(BaseModel):
    success: bool
    provider: _Named
    prompt: _Named = _Named()
    column: int = Field(default=0, alias="promptIdx")
    test: _Test = Field(default=_Test(), alias="testCase")
    vars: dict[str, Any] | None = None
    reason: int | None = Field(default=None, alias="failureReason")
    grading: Any = Field(default=None, alias="gradingResult")

    @property
    def status(self) -> str:
        """PASS, FAIL or ERROR. The `error` field is no guide: a failed assertion fills it too."""
        if self.success:
            return "PASS"
        judged = self.reason == _ASSERTION_FAILED or (self.reason != _ERROR and self.grading)
        return "FAIL" if judged else "ERROR"

    @property
    def arm(self) -> tuple[int, str, str]:
        return self.column, self.provider.label or self.provider.id or "", self.prompt.label or ""


def result_rows(listed: Sequence[Any]) -> Iterator[Row]:
    """Yield a row for each result, sorted by provider: promptfoo saves them as they finish."""
    results = list(enumerate(map(_Result.model_validate, listed), start=1))
    arms = sorted({result.arm for _, result in results}, key=lambda arm: arm[0])
    agents = dict(zip(arms, _agents([arm[1:] for arm in arms]), strict=True))
    for number, result in sorted(results, key=lambda each: each[1].column):
        test = result.test
        variables = sorted((test.vars or result.vars or {}).items())
        case = _case(test.description or "", variables) or _case("", [("assert", test.assertions)])
        yield Row(f"result {number}", case, agents[result.arm], result.status, exported=True)


def is_table(header: Sequence[str]) -> bool:
    return any(map(_COLUMN.fullmatch, header))


def table_rows(header: Sequence[str], body: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """Yield the rows of promptfoo's CSV.

    Variables come first, then each provider and prompt with its output and its `Status`. Older
    versions have no such column, and begin the output with the status in brackets.
    """
    outputs = {at: found for at, name in enumerate(header) if (found := _COLUMN.fullmatch(name))}
    agents = _agents([(found[1], found[2]) for found in outputs.values()])
    for line, cells in body:
        cells = [*cells, *[""] * (len(header) - len(cells))]
        inputs = dict(zip(header[: min(outputs)], cells, strict=False))
        case = _case(inputs.pop("Description", ""), sorted(inputs.items())) or "test"
        for at, agent in zip(outputs, agents, strict=True):
            end = min((later for later in outputs if later > at), default=len(header))
            if "Status" in header[at:end]:
                status = cells[header.index("Status", at)]
            else:
                status = mark[1] if (mark := _MARK.match(cells[at])) else ""
            yield Row(f"line {line}", case, agent, status, exported=True)


def _agents(arms: Sequence[tuple[str, str]]) -> list[str]:
    """Name each pair of provider and prompt. The prompt is named only if there are several."""
    several = len({prompt for _, prompt in arms}) > 1
    seen: Counter[str] = Counter()
    names = []
    for provider, prompt in arms:
        seen[name := _short(f"[{provider}] {prompt}" if several else provider)] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def _case(description: str, variables: Iterable[tuple[str, Any]]) -> str:
    """Name a test by its content, since `--repeat` gives each repeat a new number."""
    pairs = (
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in variables
        if value != ""
    )
    return _short(": ".join(filter(None, [description, ", ".join(pairs)])))


def _short(name: str) -> str:
    line = " ".join(name.split())
    if len(line) <= _LONGEST_NAME:
        return line
    return f"{line[: _LONGEST_NAME - 10]}… {sha256(line.encode(errors='replace'))[:8]}"
