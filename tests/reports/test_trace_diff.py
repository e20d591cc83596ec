from agentlab.reports.trace_diff import diff_traces
from tests.support.runs import run


def test_two_runs_of_one_agent_do_not_part_though_their_ids_and_keys_are_random(lab):
    first, second = (run(lab, "lost-page-1", seed=3) for _ in range(2))

    parting = diff_traces(first.trace, second.trace)

    assert first.trace.received.keys() != second.trace.received.keys()
    assert parting.at is None
    assert any(move.meanwhile for move, _ in parting.pairs)


def test_runs_that_read_alike_and_conclude_otherwise_part_at_the_answer(lab):
    careful, hasty = (run(lab, "recovered-startup", agent) for agent in ("reference", "hasty"))

    parting = diff_traces(careful.trace, hasty.trace)

    assert [move.event.kind for move in parting.pairs[parting.at]] == ["answer", "answer"]
    assert parting.at == 1


def test_a_run_that_stops_early_parts_where_it_has_no_step(lab):
    answering, silent = (run(lab, "no-logs", agent) for agent in ("reference", "silent"))

    parting = diff_traces(answering.trace, silent.trace)

    assert (parting.at, parting.pairs[1][1]) == (1, None)
