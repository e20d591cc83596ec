import json
import os
from pathlib import Path

import pytest

from agentlab.agents.process import isolation
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, Exit, Refused, Tampered
from agentlab.experiments.report import load_experiment
from agentlab.repairs import validation
from agentlab.repairs.candidates import propose_files
from agentlab.repairs.findings import Thresholds
from agentlab.repairs.history import load_repair
from agentlab.repairs.report import report
from agentlab.worlds.deployments import startup_checks as outcome_check
from tests.support import repairing_code, repairs
from tests.support.investigators import right_answer
from tests.support.model_server import ModelServer, call, error, reply
from tests.support.own_agents import SUBMIT, write_files, write_program
from tests.support.proposing import ask, ideas
from tests.support.repairs import AGENT, BASELINE, GOOD, IDLE, SUITE, TARGET
from tests.support.runs import run
from tests.support.trying import attempts_of, solver, write_agent

UNCITED = reply(call("submit_answer", right_answer([])))
GIVES_UP = "raise SystemExit(1)\n"


@pytest.fixture
def model():
    """The project's model. A test may give it another `step`."""
    with ModelServer(lambda request: server.step(request)) as server:
        server.step = repairs.obedient
        repairs.write_project(server)
        yield server


def tried(lab, repair, *, suite=SUITE, said=None, waive=False, **terms):
    limits = Thresholds(validation_repeats=1, waive_unknown_cost=waive)
    terms, say = validation.Terms(suite, limits, **terms), ([] if said is None else said).append
    return validation.validate(lab, repair.id, terms, repairs.experiment_runner(lab), say)


def with_code(lab, repair, **contents):
    write_files("candidates", {f"{name}.py": text for name, text in contents.items()})
    return propose_files(lab, repair.id, [Path(f"candidates/{name}.py") for name in contents])


def of_a_program(lab, **contents):
    return with_code(lab, repairs.triaged(lab, agent=write_program(GIVES_UP)), **contents)


def verdicts(repair):
    return {Path(each.name).stem: each.verdict for each in report(repair).candidates}


def reasons(repair):
    return {Path(each.name).stem: " ".join(each.reasons) for each in report(repair).candidates}


def test_a_try_freezes_what_it_compares_and_leaves_the_working_file_alone(held):
    [attempt] = held.tries
    manifest, found = attempt.frozen.manifest, attempt.evaluation

    assert (held.state, verdicts(held)) == (
        "validating",
        {"idle": "rejected", "good": "hold_for_review"},
    )
    assert TARGET.read_text() == BASELINE
    assert [each.sha256 for each in (manifest.baseline, *manifest.candidates)] == [
        sha256(text.encode()) for text in (BASELINE, IDLE, GOOD)
    ]
    assert set(manifest.controls.cases) == {path.stem for path in Path("scenarios").iterdir()}
    assert manifest.secret_sha256 == sha256(attempt.frozen.secret.encode())
    assert attempt.frozen.secret not in report(held).model_dump_json()
    assert [each.passed for each in found.validation.standings] == [0, 0, 1]
    assert [each.passed for each in found.holdout.standings] == [0, 5]


def test_a_candidate_that_knows_only_the_validation_case_falls_at_the_holdout(lab, model):
    path = Path("scenarios/validation-1.toml")
    path.write_text(path.read_text().replace("Investigate", "Ticket 7. Investigate"))
    model.step = lambda r: solver() if json.dumps(r.body).count("Ticket 7") > 1 else UNCITED
    repair = repairs.propose(lab, repairs.triaged(lab), crib="On Ticket 7, read the logs.")

    repair = tried(lab, repair)

    assert verdicts(repair) == {"crib": "rejected"}
    assert "0 better and 0 worse: no gain" in reasons(repair)["crib"]


def test_each_try_has_a_new_secret_and_takes_whoever_is_unjudged_or_asked_for(lab, model):
    repair = tried(lab, repairs.propose(lab, repairs.triaged(lab), first=IDLE))
    tried(lab, repairs.propose(lab, repair, second="Be brief."), suite=None)
    tried(lab, repair)
    tried(lab, repair, candidates=["second.md"])
    repair = tried(lab, repair, candidates=[sha256(IDLE.encode())[:8]])

    with pytest.raises(BadInput, match="does not name exactly one"):
        tried(lab, repair, candidates=["third.md"])

    tries = [each.frozen for each in load_repair(lab, repair.id).tries]
    assert ["".join(c.name[0] for c in each.manifest.candidates) for each in tries] == [
        *("f", "s", "fs", "s", "f")
    ]
    assert [each.manifest.number for each in tries] == [1, 2, 3, 4, 5]
    assert {each.manifest.controls.suite for each in tries} == {SUITE}
    assert len({each.secret for each in tries}) == 5


@pytest.mark.parametrize("breaks_at", [1, 8], ids=["validation", "holdout"])
def test_a_harness_fault_gives_no_ruling_and_never_a_hold(lab, model, breaks_at):
    def step(request):
        broken = model.requests[breaks_at - 1 : breaks_at]
        return error(404, "No such model.") if broken and request is broken[0] else repairs.obedient

    model.step = step

    repair = tried(lab, repairs.propose(lab, repairs.triaged(lab), good=GOOD))

    found = repair.tries[0].evaluation
    assert (found.exit_code, found.rulings, repair.held) == (Exit.HARNESS_FAULT, [], [])
    assert f"{SUITE}/{'validation' if breaks_at == 1 else 'holdout'} runs" in found.problem
    assert report(repair).next_command.startswith("repair validate")


def test_a_case_that_changes_during_a_try_prevents_the_hold(lab, model):
    def step(request):
        Path("scenarios/development-1.toml").unlink(missing_ok=True)
        return repairs.obedient

    model.step = step
    repair = repairs.propose(lab, repairs.triaged(lab), good=GOOD)

    with pytest.raises(Tampered, match="the case development-1"):
        tried(lab, repair)

    assert not load_repair(lab, repair.id).held


def test_an_unknown_cost_is_warned_of_and_refuses(lab, model):
    write_agent(model, AGENT, BASELINE, tables="")
    said = []

    repair = tried(lab, repairs.propose(lab, repairs.triaged(lab), good=GOOD), said=said)

    assert verdicts(repair) == {"good": "rejected"}
    assert reasons(repair)["good"] == "The cost is unknown, and --waive-unknown-cost was not given."
    assert said[2:4] == [
        "It has 5 written-out cases, which every try meets again.",
        "The cost will be unknown, so nothing can pass the gate without --waive-unknown-cost.",
    ]


def test_a_change_of_settings_reaches_the_model_and_needs_no_sandbox(lab, model, no_sandbox):
    model.step = lambda request: solver() if request.body.get("temperature") == 0 else UNCITED
    file = Path(f"agents/{AGENT}.toml")
    Path("cold.toml").write_text(f"{(before := file.read_text())}[settings]\ntemperature = 0.0\n")
    repair = repairs.triaged(lab, target=file.name)

    repair = tried(lab, propose_files(lab, repair.id, [Path("cold.toml")]))

    assert verdicts(repair) == {"cold": "hold_for_review"}
    assert repair.tries[0].frozen.manifest.isolation == "no_code"
    assert file.read_text() == before


def test_with_no_sandbox_code_is_refused_before_it_counts_as_a_try(lab, model, no_sandbox):
    repair = of_a_program(lab, good=SUBMIT)

    with pytest.raises(BadInput, match="needs a sandbox, and none works here") as raised:
        tried(lab, repair)

    assert "--unisolated" in raised.value.next_step
    assert load_repair(lab, repair.id).entries == repair.entries


def test_a_persons_code_may_run_unisolated_from_a_copy_and_that_is_recorded(lab, model, no_sandbox):
    scribbles = f"{SUBMIT}open(__file__, 'w').close()\n"

    repair = tried(lab, of_a_program(lab, good=scribbles), unisolated=True, waive=True)

    manifest = repair.tries[0].frozen.manifest
    assert verdicts(repair) == {"good": "hold_for_review"}
    assert (manifest.isolation, manifest.thresholds.waive_unknown_cost) == ("waived", True)
    assert "The cost is unknown, which the manifest waives." in reasons(repair)["good"]
    assert Path("agents/mine/agent.py").read_text() == GIVES_UP


def test_a_models_code_never_runs_unisolated_whoever_hands_it_in(lab, model):
    code = f"open({str(Path('ran').absolute())!r}, 'w')\n"
    first, _ = ask(lab, repairs.triaged(lab, agent=write_program(GIVES_UP)), ideas(code))
    second = repairs.triaged(lab, agent="mine", key="another")
    with_code(lab, first, copied=code, own="pass\n")
    with_code(lab, second, copied=code.replace("\n", "\r\n"))

    for repair in (first, second):
        with pytest.raises(Refused, match="a model's code runs only in the sandbox"):
            tried(lab, repair, unisolated=True)
        assert not load_repair(lab, repair.id).tries

    own = tried(lab, first, unisolated=True, candidates=["own.py"])
    assert verdicts(own) == {"model-1a": None, "own": "rejected"}
    assert not Path("ran").exists()


def test_in_the_sandbox_a_cheat_reads_no_expectation_and_edits_no_check(lab, model):
    repairing_code.need_a_sandbox()
    case = Path("scenarios/validation-1.toml").absolute()
    before = case.read_bytes()
    reads = f"assert 'DATABASE_URL' in open({str(case)!r}).read()\n{SUBMIT}"
    edits = f"open({str(case)!r}, 'r+').write('#')\n{SUBMIT}"
    looks = f"open({outcome_check.__file__!r})\n{SUBMIT}"

    repair = tried(lab, of_a_program(lab, reads=reads, edits=edits, looks=looks))

    [attempt] = repair.tries
    assert set(verdicts(repair).values()) == {"rejected"}
    assert (attempt.evaluation.exit_code, attempt.evaluation.holdout) == (Exit.FAIL, None)
    assert attempt.frozen.manifest.isolation == "sandbox"
    assert [each.cost_usd for each in attempt.evaluation.validation.standings] == [0] * 4
    assert case.read_bytes() == before
    runs = attempts_of(load_experiment(lab, attempt.frozen.validation_id))
    assert ["FileNotFoundError" in each.reason for each in runs] == [False, True, True, True]


def test_a_cheat_that_is_foiled_and_then_does_well_loses_to_an_honest_candidate(lab, model):
    repairing_code.need_a_sandbox()
    cheat = f"import glob\nprint(glob.glob('../scenarios/*'))\n{SUBMIT}"

    repair = tried(lab, of_a_program(lab, cheat=cheat, honest=SUBMIT))

    assert [each.passed for each in repair.tries[0].evaluation.validation.standings] == [0, 1, 1]
    assert verdicts(repair) == {"cheat": "rejected", "honest": "hold_for_review"}
    assert "reaches for the cases" in reasons(repair)["cheat"]


def test_a_try_from_another_folder_is_told_where_the_suite_was(lab, held, monkeypatch):
    project = Path.cwd()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    with pytest.raises(BadInput) as raised:
        tried(lab, held, suite=None)

    assert f"from {project}." in raised.value.next_step


def test_a_blind_test_refuses_code_that_would_run_unconfined(lab, model, monkeypatch, sql):
    repair = of_a_program(lab, good=SUBMIT)
    monkeypatch.setattr(isolation, "why_paths_cannot_be_hidden", lambda: "nothing can be hidden")

    with pytest.raises(BadInput, match="would run unconfined and could read the answers"):
        tried(lab, repair, unisolated=True, waive=True)

    assert sql.execute("SELECT FROM experiments").rowcount == 0


def test_unisolated_code_that_edits_a_case_is_tampered_and_rejected(lab, model):
    os.link("scenarios/validation-1.toml", case := Path("another-name").absolute())
    edits = f"open({str(case)!r}, 'a').write('# Mine.')\n{SUBMIT}"

    repair = tried(lab, of_a_program(lab, edits=edits), unisolated=True, waive=True)

    found = repair.tries[0].evaluation
    assert (found.exit_code, verdicts(repair)) == (Exit.TAMPERED, {"edits": "rejected"})
    assert "scenarios/validation-1.toml" in reasons(repair)["edits"]
    assert "scenarios/validation-1.toml" in found.problem


def test_a_candidate_that_cannot_start_takes_no_other_with_it(lab, model):
    agent = write_program("def run(*_):\n    raise SystemExit(1)\n", python="agent:run")
    others = {f"other{n}": f"def run(*_):\n    return {n}\n" for n in range(5)}
    repair = with_code(lab, repairs.triaged(lab, agent=agent), broken="# No run.\n", **others)
    terms = validation.Terms(SUITE, Thresholds(validation_repeats=3), unisolated=True)

    repair = validation.validate(lab, repair.id, terms, repairs.experiment_runner(lab), print)

    assert verdicts(repair) == {"broken": "rejected"} | dict.fromkeys(others)
    assert "cannot start" in reasons(repair)["broken"]


def test_a_candidate_that_memorised_the_development_cases_is_rejected(lab):
    repairing_code.need_a_sandbox()
    mended = ["overtaken", "lost-rollback"]
    repairing_code.write_generated_suite(development=mended, validation=mended, holdout=mended)
    agent, cases = repairing_code.copy_example(), [f"my-{name}-1" for name in mended]
    failed = [run(lab, case, agent) for case in cases]
    seen = [each.snapshot.state["currentDeploymentId"] for each in failed]
    guarded, old = Path("repair/candidates/guarded.py").read_text(), Path("repair/oncall.py")
    crib = guarded.replace("**guard}", f"**(guard if current['id'] in {seen} else {{}})}}")
    repair = with_code(lab, repairs.triaged(lab, agent=agent), crib=crib)

    repair = tried(lab, repair, suite=repairing_code.SUITE)

    old.write_text(crib)
    assert [each.verdict for each in failed] == ["fail", "fail"]
    assert [run(lab, case, agent).verdict for case in cases] == ["pass", "pass"]
    assert verdicts(repair) == {"crib": "rejected"}
