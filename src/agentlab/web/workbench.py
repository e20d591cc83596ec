"""What every route is given: the lab, and word of when the server is closing."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from agentlab.runs.lab import Lab


@dataclass(frozen=True)
class Workbench:
    lab: Lab
    closing: asyncio.Event


async def _workbench(request: Request) -> Workbench:
    workbench: Workbench = request.app.state.workbench
    return workbench


Bench = Annotated[Workbench, Depends(_workbench)]
Word = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]
"""A query value that may go into a database query."""
