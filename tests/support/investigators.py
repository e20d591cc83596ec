"""Model agents on a scripted server, and scripts for the case `missing-config`."""

from agentlab.core.agents import Agent, AgentDefinition
from tests.support.model_server import Usage, call, reply

LOOK = call("get_logs", {"deploymentId": "B"})
_USUAL = Usage()


def scripted(server, protocol="openai-chat", **keys):
    definition = AgentDefinition(
        name="scripted", model=f"{protocol}:scripted", base_url=server.url, **keys
    )
    return Agent(definition=definition)


def options(server, protocol="openai-chat"):
    """The same agent as a command's options."""
    return "--model", f"{protocol}:scripted", "--base-url", server.url


def right_answer(evidence_ids, diagnosis="DATABASE_URL is missing."):
    return {
        "diagnosis": diagnosis,
        "evidenceIds": evidence_ids,
        "uncertainty": "The logs end there.",
        "outcome": {
            "state": "failed",
            "cause": "missing_configuration",
            "configurationKey": "DATABASE_URL",
        },
    }


def solving(*, usage=_USUAL, text="DATABASE_URL is missing."):
    """Two steps: read the logs, and cite the error among them."""

    def answer(request):
        errors = [log["id"] for log in request.results[-1]["logs"] if log["level"] == "error"]
        return reply(call("submit_answer", right_answer(errors, text)), usage=usage)

    return reply(text, LOOK, usage=usage), answer
