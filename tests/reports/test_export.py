import json

import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.core.canonical import MAX_DEPTH, sha256
from agentlab.core.errors import BadInput
from agentlab.experiments.bundle import verify_bundle
from agentlab.reports.export import read_export, write_export
from agentlab.store.saved_run import load_run
from tests.store.sealed import full_run
from tests.support.captures import log, outage, request, write_capture
from tests.support.runs import as_person, run
from tests.worlds.attempts import answer, availability

AWKWARD = "NUL \0, lone \udc00 and \ud800, emoji 😀, separator \u2028, CRLF \r\n"


def test_an_export_reads_back_as_the_very_records_that_were_saved(lab, tmp_path):
    saved = [full_run(lab), run(lab, agent="silent")]

    write_export(saved, tmp_path / "runs.json")

    assert list(read_export(tmp_path / "runs.json")) == [each.record for each in saved]


def test_any_text_survives_the_trace_the_seal_and_the_export(lab, tmp_path):
    records = [*outage(), log(AWKWARD), request(9, 401, {AWKWARD: [AWKWARD, 1e22, 2**70]})]
    case = case_for_capture(write_capture(lab.settings.captures, records).name, lab.settings)
    said = {**answer([AWKWARD], availability=availability("failing")), "diagnosis": AWKWARD}
    deep = json.loads("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    split_pair = '{"\ud83d\ude00": 1, "\uffff": 2}'.encode(errors="surrogatepass")
    with as_person(lab, case) as (started, tools):
        tools.get("/daily/get-logs", params={"messageContains": "nul \0"}).raise_for_status()
        tools.get("/daily/get-http-observations").raise_for_status()
        for refused in (json.dumps({AWKWARD: AWKWARD}), json.dumps(deep), split_pair):
            assert tools.post("/submit-answer", content=refused).status_code == 400
        tools.post("/submit-answer", content=json.dumps(said)).raise_for_status()
    saved = load_run(lab, started.id)

    write_export([saved], tmp_path / "run.json")
    (verified,) = verify_bundle(tmp_path / "run.json", lab.keyring).runs

    assert (verified.integrity.status, verified.recheck.status) == ("verified", "reproduced")
    assert (verified.answer, verified.evidence.missing_evidence_ids) == (said, [AWKWARD])
    assert list(read_export(tmp_path / "run.json")) == [saved.record]
    assert saved.trace.record("log-api-0002")["message"] == AWKWARD
    assert saved.trace.record("http-0005")["response"] == records[-1]["response"]
    assert [saved.trace.receipts[seq].input for seq in (3, 4)] == [{AWKWARD: AWKWARD}, deep]


def test_an_export_holds_no_credential_even_if_the_agent_quotes_its_token(lab, tmp_path):
    with as_person(lab, "no-logs") as (started, tools):
        token = tools.headers["Authorization"].removeprefix("Bearer ")
        tools.get("/get-logs", params={"deploymentId": "B", "token": token})
        tools.get(f"/get-logs?{token}=1&{token}=2")
        tools.get(f"/{token}")
        said = answer(outcome={"state": "unknown", "cause": "unknown"})
        tools.post("/submit-answer", json={**said, "diagnosis": f"I ran curl with {token}."})

    write_export([load_run(lab, started.id)], tmp_path / "run.json")

    text = (tmp_path / "run.json").read_text()
    assert "I ran curl with [REDACTED]." in text
    for private in (token, sha256(token.encode()), "PRIVATE KEY", str(tmp_path), "postgres"):
        assert private not in text


def test_an_unfinished_run_is_not_exported(lab, tmp_path):
    with as_person(lab) as (started, _), pytest.raises(BadInput, match="not finished"):
        write_export([load_run(lab, started.id)], tmp_path / "run.json")

    assert not (tmp_path / "run.json").exists()


def test_a_place_that_cannot_be_written_is_named(lab, tmp_path):
    saved = run(lab)

    for path in (tmp_path, tmp_path / "no-such-folder" / "run.json"):
        with pytest.raises(BadInput, match="Cannot write"):
            write_export([saved], path)


@pytest.mark.parametrize(
    ("text", "reason"),
    [("", "not JSON"), ('{"format": "agentlab-exp', "not JSON"), ("[]", "not an export")],
)
def test_another_kind_of_file_is_bad_input_and_not_tampering(tmp_path, text, reason):
    (tmp_path / "run.json").write_text(text)

    with pytest.raises(BadInput, match=reason):
        read_export(tmp_path / "run.json")
