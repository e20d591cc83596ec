"""Call a trial's tools through `agentlab tool`, with a process for each call."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentlab.agents.toolbox import Toolbox
from agentlab.agents.via.blocking import DEADLINE_SECONDS, unreachable
from agentlab.core.canonical import compact
from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.core.replies import Reply
from agentlab.core.tools import Briefing


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Toolbox]:
    def run(*arguments: str, given: bytes = b"") -> Reply:
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", "agentlab", "tool", *arguments, "--json"],
                input=given,
                env={**os.environ, "AGENTLAB_URL": url, "AGENTLAB_TOKEN": token},
                capture_output=True,
                timeout=DEADLINE_SECONDS,
                start_new_session=True,
                check=False,
            )
            document = json.loads(done.stdout)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise unreachable(error) from None
        if "error" in document and "status" not in document["error"]:
            raise HarnessFault(**document["error"])
        return Reply.from_document(document)

    async def call(name: str, arguments: Json) -> Reply:
        return await asyncio.to_thread(run, "call", name, "-", given=compact(arguments))

    briefing = Briefing.model_validate((await asyncio.to_thread(run, "list")).body)
    yield Toolbox(briefing.task, briefing.tools, call)
