"""A scripted repair model."""

import json

from agentlab.repairs.proposer import propose_by_model
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, reply
from tests.support.repairs import SUITE


def ideas(*contents, **options):
    listed = [
        {"rationale": f"Idea {number}.", "content": content}
        for number, content in enumerate(contents, start=1)
    ]
    return reply(json.dumps({"candidates": listed}), **options)


def ask(lab, repair, step, *, suite=SUITE, **keys):
    """The repair afterwards, and the request that the model received."""
    with ModelServer(step) as server:
        repair = propose_by_model(lab, repair.id, scripted(server, **keys), suite, lambda _: None)
    [request] = server.requests
    return repair, request
