"""Which model reviews. It is reached as an agent's model is, but under a review's own limits."""

from agentlab.agents.catalogue import find_agent
from agentlab.contracts.agents import Agent, AgentDefinition
from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import Settings

MAX_OUTPUT_TOKENS = 4_096
SECONDS = 60

# These shape an agent's turns. A stop sequence would cut a review short wherever it quotes one.
_NOT_FOR_A_REVIEW = ("stop_sequences", "parallel_tool_calls", "tool_choice")


def reviewer_from(agent: Agent) -> AgentDefinition:
    """Its model, address, key, price and settings. Its instructions and limits are left behind."""
    source = agent.definition
    if source.model is None:
        raise BadInput(
            "invalid_reviewer", f"{source.name} is rule-based, and a review needs a model."
        )
    kept = {name: part for name, part in source.settings.items() if name not in _NOT_FOR_A_REVIEW}
    return AgentDefinition(
        name=source.name,
        model=source.model,
        base_url=source.base_url,
        api_key_env=source.api_key_env,
        price=source.price,
        settings={**kept, "max_tokens": MAX_OUTPUT_TOKENS, "timeout": SECONDS},
    )


def usual_reviewer(settings: Settings) -> Agent | None:
    if settings.review_model is None:
        return None
    try:
        return find_agent(None, model=settings.review_model, base_url=settings.review_base_url)
    except BadInput:
        raise BadInput(
            "invalid_setting",
            "AGENTLAB_REVIEW_BASE_URL is not a plain address such as http://127.0.0.1:8080/v1.",
            "Correct or unset it. It may hold no credential or query.",
        ) from None
