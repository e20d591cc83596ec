"""An experiment's journey to a second lab, which has another database, home and key."""

import copy
import json
from pathlib import Path

import psycopg
import pytest

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Tampered
from agentlab.core.settings import Settings
from agentlab.experiments.bundle import export_experiment, import_bundle, verify_bundle
from agentlab.store.keys import Keyring
from tests.support.captures import write_capture
from tests.support.commands import trust
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, error
from tests.support.trying import CASE, PRICED, carry_out, draft, scores, solver, write_agent

FIGURES = ("id", "agents", "comparisons", "cases", "constant", "complete", "createdAt")


def figures(finished):
    return {key: finished.json[key] for key in FIGURES}


def paths(value, path=()):
    """To every single value in a JSON document."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))
    else:
        yield path


def changed(document, path):
    parent = document = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    value = parent[path[-1]]
    parent[path[-1]] = f"{value}0" if isinstance(value, str) else (value or 0) + 1
    return document


def save_with_a_new_checksum(document, path):
    content = {key: value for key, value in document.items() if key != "checksum"}
    path.write_text(json.dumps({**content, "checksum": sha256(canonical(content))}))


def test_a_bundle_gives_the_same_figures_elsewhere_and_is_verified_once_trusted(cli, there):
    options = ("--case", "stale-rollback", "--repeats", 4, "--export", "bundle.json", "--json")
    made = cli("compare", "hasty", "reference", *options)

    assert (cli("verify", "bundle.json").code, there("verify", "bundle.json").code) == (0, 2)
    loaded = there("import", "bundle.json", "--json").json
    assert (len(loaded["runs"]), loaded["integrity"]["status"]) == (9, "unknown_signer")
    doubted = there("experiment", "show", "latest", "--fail-on", "worse", "--json")
    assert (doubted.code, doubted.json["gate"]["passed"]) == (2, False)

    trust(there, cli)
    again = there("import", "bundle.json", "--json").json
    assert (again["runs"], again["alreadyHere"]) == ([], 9)
    shown = there("experiment", "show", "latest", "--fail-on", "worse", "--json")
    assert (shown.code, shown.json["integrity"]["status"]) == (0, "verified")
    assert figures(shown) == figures(made)
    run = loaded["runs"][0]
    assert there("show", run, "--json").json == cli("show", run, "--json").json


def test_a_capture_travels_with_its_runs_and_can_be_investigated_there(cli, there, lab):
    capture = write_capture(lab.settings.captures).name
    made = cli("run", "--capture", capture, "--repeats", 2, "--json")
    assert cli("export", made.json["id"], "--output", "bundle.json").code == 0
    trust(there, cli)

    loaded = there("import", "bundle.json", "--json").json

    assert loaded["captures"] == [capture]
    assert there("coverage", loaded["runs"][0]).code == 0
    assert there("run", "--capture", capture).code == 0
    assert there("import", "bundle.json", "--json").json["captures"] == []


def test_an_experiment_with_no_finished_run_is_resumed_elsewhere_and_comes_home(cli, there):
    trust(there, cli)
    trust(cli, there)
    with ModelServer(solver()) as server:
        cli("compare", "silent", write_agent(server), *CASE, "--repeats", 1, "--queue")
        cli("experiment", "cancel", "latest")
        assert cli("experiment", "show", "latest", "--export", "out.json").code == 2
        Path("agents").rename("gone")

        assert (there("verify", "out.json").code, there("import", "out.json").code) == (0, 0)
        resumed = there("experiment", "resume", "latest", "--export", "back.json", "--json")

    assert (resumed.code, scores(resumed.json)) == (0, {"silent": (0, 1, 0), "careful": (1, 0, 0)})
    assert cli("import", "back.json").code == 0
    assert figures(cli("experiment", "show", "latest", "--json")) == figures(resumed)


def test_resuming_elsewhere_runs_only_what_is_missing_and_counts_what_was_spent(cli, there):
    trust(there, cli)
    solve = solver()
    with ModelServer(solve, solve, solve, error(400, "no such thing"), solve) as server:
        options = (*CASE, "--repeats", 1, "--concurrency", 1, "--export", "bundle.json")
        assert cli("compare", write_agent(server), "careful", *options).code == 3
        there("import", "bundle.json")
        resumed = there("experiment", "resume", "latest", "--json")

    assert (resumed.code, len(server.requests)) == (0, 6)
    assert resumed.json["progress"]["spending"]["settledUsd"] == pytest.approx(0.25)


def test_any_changed_value_of_the_experiment_is_refused_even_under_a_new_checksum(lab, second_lab):
    path = Path("bundle.json")
    with ModelServer(solver()) as server:
        report = carry_out(lab, draft(scripted(server, **PRICED), "constant"), max_cost_usd=5)
    export_experiment(lab, report.id, path)
    document = json.loads(path.read_text())
    # Stored files are many and alike, and every value of a run is tried in test_verify.py.
    tried = [each for each in paths(document["experiment"]) if each[0] != "files" or each[1] < 2]
    forgeries = [changed(document, ("experiment", *each)) for each in tried]
    forgeries.append(changed(document, ("runs", 1, "run", "verdict")))
    forgeries.append({**document, "runs": document["runs"][::-1][:1]})

    assert len(forgeries) > 40
    for forgery in forgeries:
        save_with_a_new_checksum(forgery, path)
        with pytest.raises(Tampered):
            import_bundle(second_lab, path)
    with psycopg.connect(second_lab.settings.database_url) as connection:
        assert connection.execute("SELECT FROM files UNION SELECT FROM experiments").rowcount == 0


def test_a_plan_sealed_again_by_a_stranger_is_not_verified(lab, tmp_path):
    path = Path("bundle.json")
    export_experiment(lab, carry_out(lab, draft("hasty", "constant")).id, path)
    forgery = changed(json.loads(path.read_text()), ("experiment", "plan", "agents", 0, "label"))
    del forgery["experiment"]["seal"]
    stranger = Keyring(Settings(home=tmp_path / "stranger"))
    seal = stranger.seal(canonical({"experiment": forgery["experiment"]}))
    forgery["experiment"]["seal"] = seal.model_dump()
    save_with_a_new_checksum(forgery, path)

    assert verify_bundle(path, lab.keyring).integrity.status == "unknown_signer"


def test_a_changed_capture_exits_5_and_nothing_is_imported(cli, there, lab, second_lab):
    capture = write_capture(lab.settings.captures).name
    made = cli("run", "--capture", capture, "--repeats", 2, "--json")
    cli("export", made.json["id"], "--output", "bundle.json")
    document = json.loads(Path("bundle.json").read_text())

    for part in ("id", "manifest", "evidence", "controller"):
        save_with_a_new_checksum(changed(document, ("captures", 0, part)), Path("bundle.json"))
        assert (there("verify", "bundle.json").code, there("import", "bundle.json").code) == (5, 5)

    assert there("runs", "--json").json["runs"] == []
    assert not list(second_lab.settings.captures.glob("*"))


def test_one_runs_export_is_imported_too(cli, there):
    made = cli("run", "no-logs", "--json").json
    cli("export", "latest", "--output", "run.json")

    loaded = there("import", "run.json", "--json").json

    assert (loaded["runs"], loaded["experimentId"]) == ([made["id"]], None)
    assert there("evaluate", "latest").code == 2


@pytest.mark.parametrize(
    ("damage", "code", "place"),
    [
        (lambda line: line[:200] + b"\0" * 50 + line[250:], 4, "near line 8, column"),
        (lambda line: line.replace(b'"verdict":"', b'"verdict":"x', 1), 5, "at run 5 of 9"),
    ],
)
def test_a_file_damaged_halfway_imports_nothing_and_says_where(cli, there, damage, code, place):
    cli("compare", "hasty", "reference", *CASE, "--repeats", 4, "--export", "bundle.json")
    lines = Path("bundle.json").read_bytes().split(b"\n")
    lines[7] = damage(lines[7])
    Path("bundle.json").write_bytes(b"\n".join(lines))

    refused = there("import", "bundle.json")

    assert (refused.code, place in refused.stderr) == (code, True), refused.stderr
    assert there("runs", "--json").json["runs"] == []
