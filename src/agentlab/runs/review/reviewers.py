"""Which model reviews. It is reached as an agent's model is, but under a review's own limits."""

from agentlab.agents.catalogue import find_agent
from agentlab.contracts.agents import Agent, AgentDefinition
from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import Settings

MAX_OUTPUT_TOKENS = 4_096
SECONDS = 60


def reviewer_from(agent: Agent) -> AgentDefinition:
    """Its model, address, key, price and settings. Its instructions and limits are left behind."""
    source = agent.definition
    if source.model is None:
        raise BadInput(
            "invalid_reviewer", f"{source.name} is rule-based, and a review needs a model."
        )
    return AgentDefinition(
        name=source.name,
        model=source.model,
        base_url=source.base_url,
        api_key_env=source.api_key_env,
        price=source.price,
        settings={**source.settings, "max_tokens": MAX_OUTPUT_TOKENS, "timeout": SECONDS},
    )


def usual_reviewer(settings: Settings) -> Agent | None:
    if settings.review_model is None:
        return None
    return find_agent(None, model=settings.review_model, base_url=settings.review_base_url)
