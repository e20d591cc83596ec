"""For the fork server: the providers' SDKs, which would cost every new worker seconds to load."""

import asyncio
import gc

import tests.support.preloaded  # noqa: F401
from agentlab.core.agents import AgentDefinition
from agentlab.llm.providers import resolve
from agentlab.llm.warming import warm
from tests.support.model_server import PROTOCOLS

for protocol in PROTOCOLS:
    agent = AgentDefinition(name="any", model=f"{protocol}:any", base_url="http://127.0.0.1/v1")
    asyncio.run(warm(resolve(agent, {})))
gc.freeze()
