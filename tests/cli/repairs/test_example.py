from pathlib import Path

from agentlab.cases.catalogue import load_case
from agentlab.repairs.findings import Thresholds
from agentlab.repairs.material import load_material
from tests.support.repairing_code import (
    SUITE,
    copy_example,
    need_a_sandbox,
    write_generated_suite,
)
from tests.support.repairs import write_key
from tests.support.trying import carry_out, draft

MENDED = ["lost-rollback", "overtaken", "beaten-to-it"]


def test_the_example_goes_from_a_failed_run_to_promotion_and_back(cli):
    need_a_sandbox()
    agent, target, key = copy_example(), Path("repair/oncall.py"), write_key()
    # Of 8 holdout cases, 6 are then sure to improve.
    write_generated_suite(validation=["bad-release", "overtaken"], holdout=MENDED)
    candidates = [Path(f"repair/candidates/{name}.py") for name in ("refuse", "retry", "guarded")]
    before = target.read_bytes()

    def repair(*words):
        done = cli("repair", *words, "--json")
        assert done.code == 0, done.stdout
        return done.json

    assert cli("run", "lost-rollback-1", "--agent", agent).code == 1
    repair("capture", "--run", "latest")
    repair("triage", "latest")
    repair("propose", "latest", "--file", *candidates)
    tried = repair("validate", "latest", "--suite", SUITE, "--repeats", 1, "--holdout-cases", 8)

    refuse, retry, guarded = tried["candidates"]
    assert (refuse["verdict"], retry["verdict"]) == ("rejected", "rejected")
    assert "it passed 0 of 2 runs, against 1" in refuse["reasons"][0]
    assert "it passed 1 of 2 runs, against 1" in retry["reasons"][0]
    assert guarded["verdict"] == "hold_for_review"
    assert "6 better and 0 worse" in guarded["reasons"][1]
    assert "It cost $0.00 against $0.00" in guarded["reasons"][-1]
    assert target.read_bytes() == before

    assert cli("reviewer", "add", f"{key}.pub", "--name", "Reviewer").code == 0
    assert repair("accept", "latest", "--reviewer-key", key, "--yes")["state"] == "accepted"
    assert repair("promote", "latest", "--output", "receipt.json")["state"] == "promoted"
    assert target.read_bytes() == candidates[2].read_bytes()
    assert cli("verify", "receipt.json").code == 0
    repair("rollback", "latest")
    assert target.read_bytes() == before


def test_the_examples_baseline_fails_every_fault_that_three_templates_can_draw(lab):
    cases = [
        case.model_copy(update={"id": f"{name}-{number}", "faults": (fault.model_dump(),)})
        for name in MENDED
        for case in [load_case(f"{name}-3")]
        for number, fault in enumerate(case.possible_faults)
    ]

    report = carry_out(lab, draft(copy_example(), "constant", cases=cases))

    assert (report.agents[0].passed, report.agents[0].failed) == (0, 8)


def test_every_default_holdout_has_at_least_six_cases_of_those_templates():
    material, size = load_material("operator", Path("scenarios")), Thresholds().holdout_cases

    holdouts = (material.holdout(str(secret), size) for secret in range(300))

    assert min(sum(case.template in MENDED for case in cases) for cases in holdouts) == 6
    assert {"lost-rollback", "overtaken"} <= {c.template for c in material.split("validation")}
