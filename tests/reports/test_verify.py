import json
from dataclasses import replace

import pytest

from agentlab.checks import evidence
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, Exit
from agentlab.core.settings import Settings
from agentlab.experiments.bundle import verify_bundle
from agentlab.reports.export import write_export
from agentlab.store.keys import Keyring
from agentlab.store.records import trace_digest
from agentlab.worlds.deployments.world import Deployments
from tests.store.sealed import full_run, resealed
from tests.support.commands import Commands
from tests.support.runs import run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def exported(saved, path):
    write_export([saved], path)
    return json.loads(path.read_text())


def with_checksum(document):
    content = {name: value for name, value in document.items() if name != "checksum"}
    return {**content, "checksum": sha256(canonical(content))}


def single_changes(value, where=""):
    """Copies of a JSON value that each differ from it in one place, and what was done there."""
    if isinstance(value, dict):
        yield f"{where} add", {**value, "extra": None}
        for name, item in value.items():
            yield f"{where}/{name} remove", {key: value[key] for key in value if key != name}
            for what, changed in single_changes(item, f"{where}/{name}"):
                yield what, {**value, name: changed}
    elif isinstance(value, list):
        yield f"{where} add", [*value, value[-1] if value else "extra"]
        for at, item in enumerate(value):
            yield f"{where}/{at} remove", [*value[:at], *value[at + 1 :]]
            for what, changed in single_changes(item, f"{where}/{at}"):
                yield what, [*value[:at], changed, *value[at + 1 :]]
    elif isinstance(value, str):
        yield f"{where} change", value.replace("?", "\ud800") if "?" in value else f"{value}0"
    elif isinstance(value, bool):
        yield f"{where} change", not value
    else:
        yield f"{where} change", (value or 0) + 1
        yield f"{where} quote", json.dumps(value)


def test_any_one_change_is_a_mismatch_with_or_without_a_new_checksum(lab, path):
    original = exported(full_run(lab), path)

    def is_caught(document):
        path.write_text(json.dumps(document))
        found = verify_bundle(path, lab.keyring)
        return (found.integrity.status, found.exit_code) == ("mismatch", Exit.TAMPERED)

    changes = dict(single_changes(original))
    assert len(changes) > 400
    assert all(map(is_caught, list(changes.values())[::20]))  # The checksum alone catches these.
    assert [what for what, changed in changes.items() if not is_caught(with_checksum(changed))] == [
        # Assessments come after the seal, so it cannot count them.
        "/runs/0/assessments/0 remove",
        # These two give the original file again.
        "/checksum remove",
        "/checksum change",
    ]


def test_a_file_saved_another_way_still_verifies(lab, path):
    document = exported(full_run(lab), path)
    text = path.read_text()
    floats = json.loads(text, parse_int=float)
    whole = json.loads(text, parse_float=lambda n: int(float(n)) if n.endswith(".0") else float(n))

    for content in (
        json.dumps(document, sort_keys=True, separators=(",", ":")).encode(),
        json.dumps(document, indent="\t", ensure_ascii=False).encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        json.dumps(floats).encode(),
        json.dumps(whole).encode(),
    ):
        path.write_bytes(content)
        assert verify_bundle(path, lab.keyring).exit_code == Exit.OK


@pytest.mark.parametrize(("agent", "verdict"), [("reference", "pass"), ("silent", "fail")])
def test_the_checks_are_run_again_and_an_honest_failure_verifies(lab, path, agent, verdict):
    exported(run(lab, agent=agent), path)

    found = verify_bundle(path, lab.keyring)

    assert found.exit_code == Exit.OK
    assert (found.runs[0].recheck.status, found.runs[0].recheck.verdict) == ("reproduced", verdict)


def test_another_machine_needs_only_the_file_and_the_key(lab, path, tmp_path):
    saved = full_run(lab)
    document = exported(saved, path)
    document["runs"][0]["result"]["answer"]["diagnosis"] = "Something better."
    (tmp_path / "changed.json").write_text(json.dumps(with_checksum(document)))
    (tmp_path / "lab.pub").write_text(saved.record.run.seal.public_key)
    (lab.settings.captures / saved.header.capture_id).rename(tmp_path / "gone")
    elsewhere = Settings(home=tmp_path / "elsewhere", database_url="not a database")

    with Commands(elsewhere) as agentlab:
        started = [
            agentlab.start("verify", *arguments, "--json")
            for arguments in ([path, "--key", "lab.pub"], [path], ["changed.json"])
        ]
        results = [agentlab.finish(each) for each in started]

    assert [(each.code, each.json["integrity"]["status"]) for each in results] == [
        (0, "verified"),
        (2, "unknown_signer"),
        (5, "mismatch"),
    ]
    assert not elsewhere.home.exists()


def test_one_strangers_run_among_several_decides_the_whole(lab, path, tmp_path):
    mine, other = run(lab), run(lab)
    theirs = resealed(other.record.run, Keyring(Settings(home=tmp_path / "stranger")))
    write_export([mine, replace(other, record=replace(other.record, run=theirs))], path)

    found = verify_bundle(path, lab.keyring)

    assert [each.integrity.status for each in found.runs] == ["verified", "unknown_signer"]
    assert found.exit_code == Exit.NOT_ASSESSED


@pytest.mark.parametrize("lie", ["verdict", "answer"])
def test_a_result_that_the_events_do_not_give_is_caught_under_a_trusted_seal(lab, path, lie):
    saved = run(lab, agent="contrary")
    result, header = saved.result.model_dump(), {}
    if lie == "verdict":
        result["judgement"]["verdict"] = header["verdict"] = "pass"
    else:
        result["answer"]["outcome"]["state"] = "failed"
    forged = resealed(saved.record.run, lab.keyring, result=canonical(result), **header)
    exported(replace(saved, record=replace(saved.record, run=forged)), path)

    found = verify_bundle(path, lab.keyring)

    assert (found.exit_code, found.runs[0].recheck.status) == (Exit.TAMPERED, "differs")


@pytest.mark.parametrize("evaluator", [(evidence, "VERSION"), (Deployments, "version")])
@pytest.mark.parametrize(("step", "status"), [(-1, "newer_evaluator"), (1, "older_evaluator")])
def test_another_version_of_an_evaluator_is_not_tampering(
    lab, path, monkeypatch, evaluator, step, status
):
    exported(run(lab), path)
    monkeypatch.setattr(*evaluator, getattr(*evaluator) + step)
    monkeypatch.setattr(Deployments, "check", lambda *_: evidence.failed("A stricter rule."))

    found = verify_bundle(path, lab.keyring)

    (checked,) = found.runs
    assert (found.exit_code, checked.verdict, checked.recheck.status) == (Exit.OK, "pass", status)
    assert checked.recheck.verdict == ("fail" if step > 0 else None)


def test_events_from_a_newer_release_are_not_tampering(lab, path):
    saved = run(lab)
    events = [
        event._replace(payload=canonical({**json.loads(event.payload), "newField": 1}))
        for event in saved.record.events
    ]
    newer = resealed(saved.record.run, lab.keyring, trace_sha256=trace_digest(events))
    exported(replace(saved, record=replace(saved.record, run=newer, events=events)), path)

    found = verify_bundle(path, lab.keyring)

    assert (found.exit_code, found.runs[0].recheck.status) == (Exit.OK, "newer_evaluator")


def test_a_newer_format_asks_for_an_upgrade(tmp_path, path):
    document = {"format": "agentlab-export", "version": 2, "experiments": []}
    path.write_text(json.dumps(with_checksum(document)))

    with pytest.raises(BadInput, match="Upgrade"):
        verify_bundle(path, Keyring(Settings(home=tmp_path)))
