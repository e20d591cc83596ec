"""The files that a run makes, the pictures that its tools show, and the limits of a case."""

import base64
import json
from pathlib import Path

import pytest

from agentlab.core.agents import CaseLimits, Limits
from agentlab.core.attachments import Picture, without_picture
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, Tampered
from agentlab.experiments.bundle import import_bundle, verify_bundle
from agentlab.reports.export import write_export
from agentlab.reports.run_files import write_files
from agentlab.store.runs import delete_run
from agentlab.store.saved_run import load_run
from tests.support.investigators import scripted
from tests.support.model_server import PROTOCOLS, ModelServer, reply
from tests.support.runs import run
from tests.support.studio import DONE, LOOK, PNG, drawn, studio

ENCODED = base64.b64encode(PNG).decode()


def test_files_travel_in_an_export_and_a_changed_one_fails_it(lab, sql):
    saved, path = drawn(lab, {"out/é.txt": "first"}), Path("run.json")
    write_export([saved], path)
    with lab.database.transaction() as connection:
        delete_run(connection, saved.header.id)
    import_bundle(lab, path)
    assert load_run(lab, "latest").files == {"chart.png": PNG, "out/é.txt": b"first"}

    original = json.loads(path.read_text())
    del original["checksum"]
    kept, digest = original["runFiles"], sha256(b"first")
    for files in (
        kept | {digest: "c2Vjb25k"},
        kept | {digest: "Zmly\nc3Q="},
        kept | {sha256(b"second"): "c2Vjb25k"},
        {sha256(PNG): ENCODED},
    ):
        changed = original | {"runFiles": files}
        path.write_text(json.dumps(changed | {"checksum": sha256(canonical(changed))}))
        assert verify_bundle(path, lab.keyring).integrity.status == "mismatch"


def test_a_file_changed_in_the_database_breaks_the_seal_and_is_not_handed_out(lab, sql):
    drawn(lab, {"a.txt": "first"})
    sql.execute("SET session_replication_role = replica")
    sql.execute("UPDATE files SET content = 'second' WHERE sha256 = %s", [sha256(b"first")])
    saved = load_run(lab, "latest")
    assert (saved.verdict, list(saved.files)) == ("tampered", ["chart.png"])
    with pytest.raises(Tampered):
        write_files(saved, Path("out"))


def test_files_are_written_only_inside_an_empty_folder(lab):
    saved = drawn(lab, {"deep/a.txt": "first"})
    assert write_files(saved, Path("out")) == 2
    assert Path("out/deep/a.txt").read_text() == "first"
    with pytest.raises(BadInput, match="not empty"):
        write_files(saved, Path("out"))
    with pytest.raises(BadInput, match="no path"):
        write_files(drawn(lab, {"../escaped": "x"}), Path("other"))
    assert not Path("escaped").exists()


@pytest.mark.parametrize(
    ("protocol", "via"), [*((each, "http") for each in PROTOCOLS), ("openai-chat", "mcp")]
)
def test_a_model_receives_a_picture_as_an_image_and_not_as_text(lab, protocol, via):
    with ModelServer(reply(LOOK), reply(DONE)) as server:
        saved = run(lab, studio(), scripted(server, protocol), via=via)
    sent = json.dumps(server.requests[1].body)
    as_image = f'"data": "{ENCODED}"' if protocol == "anthropic" else f'png;base64,{ENCODED}"'
    assert as_image in sent and sent.count(ENCODED) == 1
    assert saved.trace.reads[0].body["picture"]["data"] == ENCODED


@pytest.mark.parametrize("data", ["not base64", "aGVsbG8=", 7])
def test_a_field_that_only_looks_like_a_picture_stays_in_the_reply(data):
    body = {"picture": Picture.png(PNG).model_dump() | {"data": data}}
    assert without_picture(body) == (body, None)


def test_a_cases_limit_replaces_a_default_and_caps_the_agents_own():
    case = CaseLimits(model_calls=24, tool_calls=50, seconds=900)
    assert Limits().within(case) == Limits(model_calls=24, tool_calls=50, seconds=900)
    own = Limits(model_calls=99, tool_calls=5, seconds=60)
    assert own.within(case) == Limits(model_calls=24, tool_calls=5, seconds=60)


@pytest.mark.parametrize(
    ("of_case", "of_agent", "reason"),
    [
        ("model_calls = 2", {}, "2 model calls"),
        ("tool_calls = 2", {}, "2 tool calls"),
        ("", {"tokens": 215}, "215 tokens"),
    ],
)
def test_an_agent_that_never_answers_stops_at_the_limit(lab, of_case, of_agent, reason):
    with ModelServer(reply(LOOK)) as server:
        saved = run(lab, studio(f"[limits]\n{of_case}"), scripted(server, limits=of_agent))
    assert saved.verdict == "fail" and reason in saved.result.judgement.reason
    assert len(server.requests) == 2 + ("tool" in reason)
