import lzma
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.cases.catalogue import all_cases, load_case
from agentlab.core.errors import HarnessFault
from agentlab.core.settings import bundled
from agentlab.stacks.spec import load_stack
from agentlab.worlds.postmortem.logs import file_of, matcher
from agentlab.worlds.rule_based import answer_of
from tests.support.runs import as_person, run
from tests.support.workbench import workbench
from tests.worlds.attempts import Attempt, answer

MARKET = bundled("scenarios") / "market"
LINE = "INFO req=1f Checkout items=12 wait_ms=900 total=10.50 status=200 ms=40"


@pytest.mark.parametrize(
    ("search", "matches"),
    [
        ("", True),
        ("checkout STATUS=200", True),
        ("checkout view", False),
        ("checkout -status=200", False),
        ("items>11 items<13 total>10.4", True),
        ("items>12", False),
        ("ms>100", False),
        ("req=1 -q= -ms=900", True),
        ("bytes<5", False),
        ("-bytes<5 -view", True),
    ],
)
def test_a_line_must_meet_every_word_of_a_search(search, matches):
    assert matcher(search)(LINE) is matches


@given(st.text("ms<>=.-019 ", min_size=1).map(str.split).filter(bool))
def test_a_minus_reverses_any_word(words):
    word = words[0].lstrip("-") or "x"
    assert matcher(word)(LINE) != matcher(f"-{word}")(LINE)


def test_each_incident_has_a_recording_that_names_no_bug_and_no_machine():
    incidents = {case.setup["incident"] for case in all_cases() if case.world == "postmortem"}
    bugs = re.findall(r'bug="([\w-]+)"', (MARKET / "faults.py").read_text())
    secret = re.compile("|".join([*bugs, r"self\.build|/(home|root|srv|tmp|usr)/"]))

    assert incidents == set(load_stack(MARKET / "stack.toml").spec.faults)
    for incident in incidents:
        assert not secret.search(lzma.decompress(file_of(incident).read_bytes()).decode())


def test_a_seed_changes_the_names_ids_times_start_and_noise_and_nothing_else():
    seen = [Attempt("leak-burst-gift-clock-amex-1", seed=seed) for seed in range(4)]
    starts = [each.call("get-logs", limit=1) for each in seen]
    gifts = [each.call("get-logs", words="gift=paper", limit=200)["logs"] for each in seen]

    assert len({each.snapshot.task for each in seen}) > 1
    assert len({each["total"] for each in starts}) == 4
    for key in ("id", "time", "message"):
        assert len({each[0][key] for each in gifts}) == 4
    assert len({tuple(line["level"] for line in each) for each in gifts}) == 1


def test_a_time_inside_a_message_moves_with_its_line():
    [login] = Attempt("misses-burst-comma-clock-region-1", seed=5).call(
        "get-logs", words="iat=", limit=1
    )["logs"]

    assert f"iat={login['time'][:13]}" in login["message"]


def test_an_error_comes_with_its_traceback():
    found = Attempt("lock-squares-pauses-idle-alibi-1").call(
        "get-logs", level="error", words="gift=paper", limit=1
    )

    assert found["logs"][0]["message"].endswith("KeyError: 'paper'")


def written_up(cite, invented=False, of="unhandled_input", replica="", **changed):
    """The judgement of the reference's answer, with one cause written again."""
    attempt = Attempt("leak-burst-gift-clock-amex-1")

    async def rewriting(toolbox):
        said = await answer_of("reference", toolbox)
        [cause] = [each for each in said["otherCauses"] if each["kind"] == of]
        named = cause["service"].rstrip("12") + replica
        only = {"service": named} if replica else {}
        found = (attempt.call("get-logs", words=words, limit=2, **only)["logs"] for words in cite)
        cause["evidenceIds"] = [line["id"] for lines in found for line in lines]
        cause["evidenceIds"] += ["log-invented"] * invented
        cause |= {"revision": f"rev={cause['revision'].upper()}", **only, **changed}
        return said

    return attempt.played_by(rewriting).verdict


@pytest.mark.parametrize(
    ("cite", "changed", "verdict"),
    [
        (["KeyError paper"], {}, "pass"),
        (["KeyError paper", "loaded rev=", "rollout", "gift=no"], {}, "pass"),
        (["loaded rev="], {}, "fail"),
        (["gift=paper status=200"], {}, "fail"),  # These came before the guilty revision.
        (["KeyError paper", "asset", "settle"], {}, "fail"),
        (["KeyError paper"], {"revision": "unknown"}, "fail"),
        (["KeyError paper"], {"service": "provider"}, "fail"),
        (["KeyError paper"], {"kind": "overload"}, "fail"),
        (["KeyError paper"], {"invented": True}, "fail"),
    ],
)
def test_a_cause_needs_its_kind_service_and_revision_and_a_line_that_shows_it(
    cite, changed, verdict
):
    assert written_up(cite, **changed) == verdict


@pytest.mark.parametrize(("replica", "verdict"), [("2", "pass"), ("1", "fail"), ("99", "fail")])
def test_only_the_replica_whose_clock_gains_may_be_blamed(replica, verdict):
    assert written_up(["login"], of="clock_skew", replica=replica) == verdict


@pytest.mark.parametrize(("cite", "verdict"), [("quote items=100", "pass"), ("export", "fail")])
def test_a_healthy_line_with_the_same_field_shows_nothing(cite, verdict):
    assert written_up([cite], of="overload") == verdict


def test_finding_some_of_the_faults_fails_and_the_reason_names_the_rest():
    found = Attempt("leak-fanout-clock-amex-region-1").played_by("hasty")

    assert found.verdict == "fail"
    assert "found 1 of 5 faults. It missed overload in" in found.reason


def test_other_logs_than_the_cases_are_the_labs_fault():
    case = load_case("lock-squares-pauses-idle-alibi-1")

    with pytest.raises(HarnessFault, match="not the ones"):
        Attempt(case.model_copy(update={"setup": case.setup | {"sha256": "0"}}))


def test_an_agent_that_has_used_every_search_can_still_answer(lab):
    limit = load_case("misses-burst-comma-clock-region-1").limits.tool_calls
    with as_person(lab, "misses-burst-comma-clock-region-1") as (_, tools):
        replies = [tools.get("/get-logs?words=iat&limit=1") for _ in range(limit + 1)]
        [line] = replies[0].json()["logs"]
        cause = {"kind": "clock_skew", "service": line["service"], "revision": "none"}
        said = answer(cause=cause | {"evidenceIds": [line["id"]]})

        assert [reply.is_success for reply in replies] == [True] * limit + [False]
        assert tools.post("/submit-answer", json=said).is_success
    assert f"you have {limit} searches" in load_case("misses-burst-comma-clock-region-1").task


def test_a_runs_page_shows_every_cause_and_its_citations(lab):
    saved = run(lab, "leak-fanout-clock-amex-region-1")

    with workbench(lab) as client:
        page = client.get(f"/runs/{saved.header.id}").text

    assert page.count("also: <strong>") == 4
    assert len(saved.trace.cited) == 5
