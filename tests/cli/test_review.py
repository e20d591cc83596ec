import signal

from tests.support.commands import eventually
from tests.support.investigators import options
from tests.support.model_server import Held, ModelServer, reply
from tests.support.runs import run
from tests.support.workbench import reviewing, rewrite_an_event


def test_an_unfavourable_review_succeeds_and_an_unusable_one_does_not(lab, cli):
    saved = run(lab)
    with ModelServer(reviewing(verdict="unsupported"), reply("Fine.")) as server:
        first = cli("review", "latest", *options(server), "--json")
        second = cli("review", "latest", *options(server), "--json")
        shown = cli("review", saved.header.id[:8], "--show", "--json")

    assert (first.code, first.json["status"], first.json["error"]) == (0, "completed", None)
    assert first.json["review"]["claims"][0]["verdict"] == "unsupported"
    assert (second.code, second.json["status"], second.json["review"]) == (3, "failed", None)
    assert [each["id"] for each in shown.json["attempts"]] == [first.json["id"], second.json["id"]]
    assert (shown.code, len(server.requests)) == (0, 2)


def test_a_reviewers_words_stay_text_in_the_terminal(lab, cli):
    run(lab)
    with ModelServer(reviewing(explanation="[bold]\x1b[2J\0\ud800 end")) as server:
        printed = cli("review", "latest", *options(server))

    assert printed.code == 0
    assert "[bold]" in printed.stdout
    assert not {"\x1b", "\0"} & set(printed.stdout)


def test_refusals_exit_4_before_any_request(lab, cli):
    run(lab)
    with ModelServer(reviewing()) as server:
        refusals = [
            cli("review", "latest", "--json"),
            cli("review", "latest", "--show", *options(server), "--json"),
            cli("review", "latest", "--show", "--json"),
            cli("review", "latest", "--agent", "reference", "--json"),
            cli("review", "latest", *options(server), "--json", AGENTLAB_REVIEW_MAX_BYTES="99"),
        ]

    codes = ["usage", "usage", "not_found", "invalid_reviewer", "too_large"]
    assert [(each.code, each.json["error"]["code"]) for each in refusals] == [(4, c) for c in codes]
    assert server.requests == []


def test_a_changed_run_is_not_reviewed_and_its_attempts_say_so(lab, sql, cli):
    saved = run(lab)
    with ModelServer(reviewing()) as server:
        cli("review", "latest", *options(server))
        rewrite_an_event(sql, saved.header.id)

        again, shown = cli("review", "latest", *options(server)), cli("review", "latest", "--show")

    assert (again.code, shown.code, len(server.requests)) == (5, 5, 1)
    assert "It holds." in shown.stdout
    assert "describes the record as it was" in shown.stdout


def test_ctrl_c_saves_a_cancelled_attempt_whose_cost_is_unknown(lab, agentlab):
    run(lab)
    held = Held()
    with ModelServer(held) as server:
        process = agentlab.start("review", "latest", *options(server), "--json")
        eventually(held.reached.is_set)
        process.send_signal(signal.SIGINT)
        stopped = agentlab.finish(process)

    assert (stopped.code, stopped.json["status"], len(server.requests)) == (130, "cancelled", 1)
    assert stopped.json["usage"]["costUsd"] is None
