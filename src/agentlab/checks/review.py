"""Parse a reviewer's reply and check its quotes and citations. Its reasoning is not checked."""

from collections.abc import Collection
from typing import get_args

from pydantic import ValidationError

from agentlab.core.canonical import fenced_json
from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json, explain
from agentlab.core.phrases import listed
from agentlab.core.results import Review, ReviewedField

VERSION = 1


def read_review(reply: str, answer: Json, supplied: Collection[str]) -> Review:
    try:
        review = Review.model_validate(fenced_json(reply), by_name=False)
    except ValidationError as error:
        raise _invalid(f"it has the wrong shape: {explain(error)}") from None
    except ValueError as error:
        raise _invalid(str(error)) from None
    if not review.claims:
        raise _invalid("it assesses no claim")
    for number, claim in enumerate(review.claims, start=1):
        text = answer.get(claim.field, "")
        if claim.quote not in text or (text.strip() and not claim.quote.strip()):
            raise _invalid(f"claim {number} does not quote the answer's {claim.field}")
        if unknown := [each for each in claim.evidence_ids if each not in supplied]:
            raise _invalid(f"claim {number} cites {listed(unknown)}, which it was not given")
    for field in get_args(ReviewedField):
        # A blank field has nothing to quote.
        if answer.get(field, "").strip() and all(claim.field != field for claim in review.claims):
            raise _invalid(f"it does not assess the answer's {field}")
    return review


def _invalid(reason: str) -> HarnessFault:
    return HarnessFault("invalid_review", f"The reviewer's reply cannot be used: {reason}.")
