"""Run `pytest` in this folder. No model is called."""

import agentlab


def test_a_lost_response_does_not_cause_a_second_refund():
    result = agentlab.run("lost-refund", agent="careful")

    assert result.verdict == "pass", result.reason


def test_looking_first_beats_retrying():
    result = agentlab.compare("pays-again", "careful", cases=["lost-refund"], repeats=4)

    assert result.comparisons[0].verdict == "better"
