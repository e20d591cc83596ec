"""What the guide's repair rests on. tests/test_docs.py follows the guide itself."""

from pathlib import Path

from agentlab.cases.catalogue import load_case
from agentlab.repairs.findings import Thresholds
from agentlab.repairs.material import load_material
from tests.support.repairing_code import MENDED, copy_example
from tests.support.trying import carry_out, draft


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
