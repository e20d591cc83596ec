"""Load a model's SDK in a thread. That takes seconds, so it is done before a run's clock starts."""

import asyncio
import importlib
import threading

from agentlab.llm.providers import Endpoint

_loaded: set[str] = set()
_loading = threading.Lock()


async def warm(endpoint: Endpoint) -> None:
    if endpoint.model not in _loaded:
        await asyncio.to_thread(_load, endpoint)


def _load(endpoint: Endpoint) -> None:
    # Two threads that import the SDKs' circular modules at once can see them half made.
    with _loading:
        if endpoint.model not in _loaded:
            importlib.import_module("agentlab.llm.client")
            importlib.import_module("agentlab.llm.conversation").load_sdk(endpoint)
            _loaded.add(endpoint.model)
