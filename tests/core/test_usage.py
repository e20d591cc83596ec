import pytest

from agentlab.core.events import CallUsage, ModelFailed, ModelReplied, ModelRequested, Noted
from agentlab.core.usage import FREE_MODEL, usage_of

ASKED = ModelRequested(
    call=1, attempt=1, model="m", max_output_tokens=1, estimated_input_tokens=1, messages=[]
)


def replied(cost_usd):
    used = CallUsage(input_tokens=100, output_tokens=10, cost_usd=cost_usd)
    return ModelReplied(call=1, model="m", text="", tool_calls=[], finish_reason=None, usage=used)


def failed(*, maybe_billed):
    return ModelFailed(
        call=1, attempt=1, status=None, message="", maybe_billed=maybe_billed, retry_in_seconds=None
    )


@pytest.mark.parametrize(
    ("then", "tokens", "cost"),
    [
        ([ASKED, replied(0.2)], 200, 0.3),
        ([ASKED, replied(None)], 200, None),
        ([ASKED, failed(maybe_billed=False)], 100, 0.1),
        ([ASKED, failed(maybe_billed=True)], None, None),
        ([ASKED], None, None),
    ],
    ids=["priced", "unpriced", "refused", "lost", "never settled"],
)
def test_a_total_is_known_only_if_every_part_is(then, tokens, cost):
    used = usage_of([ASKED, replied(0.1), *then], metered=True)

    assert (used.input_tokens, used.cost_usd) == (tokens, cost)


def test_a_free_model_costs_zero_even_for_a_call_that_was_cut_off():
    used = usage_of([Noted(code=FREE_MODEL, message=""), ASKED], metered=True)

    assert (used.input_tokens, used.cost_usd) == (None, 0)


def test_what_an_unmetered_agent_spent_is_unknown():
    used = usage_of([], metered=False)

    assert (used.model_calls, used.input_tokens, used.cost_usd) == (None, None, None)
