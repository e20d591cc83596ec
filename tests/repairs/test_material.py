from collections import Counter
from pathlib import Path

import pytest

from agentlab.cases.catalogue import problem_with
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.repairs.findings import Thresholds
from agentlab.repairs.material import load_material
from agentlab.worlds.registry import open_case
from tests.support import repairs
from tests.support.model_server import ModelServer
from tests.support.repairing_code import SUITE, write_generated_suite
from tests.support.trying import carry_out, draft

OWN = Path("scenarios")
SIZE = Thresholds().holdout_cases


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    return load_material("operator", tmp_path_factory.mktemp("none"))


@pytest.fixture
def written():
    with ModelServer() as server:
        repairs.write_project(server)


def refusal(suite, **thresholds):
    with pytest.raises(BadInput) as raised:
        load_material(suite, OWN).check_enough(Thresholds(**thresholds))
    return raised.value


def test_a_holdout_has_sixty_new_cases_balanced_over_every_template(operator):
    known, favoured = {case.id for case in operator.cases}, set()
    for secret in map(str, range(100)):
        cases = operator.holdout(secret, SIZE)
        counts = Counter(case.template for case in cases)
        assert len({case.id for case in cases} - known) == len(cases) == 60
        assert (len(counts), set(counts.values())) == (22, {2, 3})
        favoured |= {name for name, count in counts.items() if count == 3}
    assert len(favoured) == 22


def test_a_secret_gives_the_same_holdout_again_and_another_shares_no_case_with_it(operator, lab):
    one, other = operator.holdout("one", SIZE), operator.holdout("other", SIZE)

    assert load_material("operator", OWN).holdout("one", SIZE) == one
    names = {open_case(c, 0, lab.settings).state["currentDeploymentId"] for c in (*one, *other)}
    assert len(names) == 120


def test_drawn_cases_are_valid_and_the_reference_passes_them(operator, lab):
    cases = operator.holdout("secret", 22)

    report = carry_out(lab, draft("reference", "constant", cases=cases), concurrency=8)

    assert not any(map(problem_with, cases))
    assert {case.suites for case in cases} == {("operator", "operator/holdout")}
    assert report.agents[0].passed == 22 > report.agents[1].passed


def test_the_longest_template_names_still_give_distinct_ids_that_a_worker_can_load():
    write_generated_suite(prefix="x" * 69, validation=["overtaken"], holdout=["logs-gone"])

    cases = load_material(SUITE, OWN).holdout("secret", 6)

    assert len({Case.model_validate(case.model_dump()).id for case in cases}) == 6
    assert sorted(Counter(case.template for case in cases).values()) == [3, 3]


@pytest.mark.usefixtures("written")
def test_written_out_cases_are_the_holdout_whatever_the_secret_and_the_size():
    material = load_material(repairs.SUITE, OWN)

    material.check_enough(Thresholds(holdout_cases=1))

    assert material.holdout("one", 60) == material.holdout("two", 1) == material.split("holdout")


@pytest.mark.usefixtures("written")
def test_written_out_cases_join_those_that_are_drawn():
    write_generated_suite(validation=["overtaken"], holdout=["overtaken"])
    path = OWN / "holdout-1.toml"
    path.write_text(path.read_text().replace(f"{repairs.SUITE}/", f"{SUITE}/"))

    cases = load_material(SUITE, OWN).holdout("secret", 4)

    assert [case.template for case in cases] == ["my-overtaken"] * 4 + ["holdout-1"]


@pytest.mark.usefixtures("written")
def test_four_holdout_cases_are_too_few_however_often_they_are_repeated():
    (OWN / "holdout-5.toml").unlink()

    own, drawn = refusal(repairs.SUITE, holdout_repeats=50), refusal("operator", holdout_cases=4)

    assert own.code == drawn.code == "suite_too_small"
    assert "4 cases is too small for the gate ever to pass" in own.message
    assert own.next_step == "Add cases to tiny/holdout."
    assert drawn.next_step == "Raise --holdout-cases."


@pytest.mark.usefixtures("written")
def test_a_suite_must_be_whole_and_have_both_splits():
    (OWN / "validation-1.toml").unlink()

    assert refusal(repairs.SUITE).message == "The suite tiny has no validation split."
    assert refusal("startup").message == "The suite startup has no validation or holdout split."
    assert refusal("operator/holdout").next_step == "Give --suite operator."


def test_editing_a_template_changes_the_controls():
    write_generated_suite(validation=["bad-release"], holdout=["overtaken"])
    before = load_material(SUITE, OWN).controls()
    path = OWN / SUITE / "templates/my-overtaken.toml"
    path.write_text(path.read_text().replace('"promote"', '"rollback"'))

    after = load_material(SUITE, OWN).controls()

    assert [name for name in before.cases if before.cases[name] != after.cases[name]] == [
        "my-overtaken-2"
    ]
