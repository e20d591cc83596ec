"""`experiment analyze` on what Inspect and promptfoo write."""

import csv
import json
import sys
from pathlib import Path

import pytest

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile


@pytest.fixture
def tallies(offline):
    """Each agent's passed, failed and unjudged runs, and the number of cases."""

    def analyze(*arguments):
        found = offline("experiment", "analyze", *arguments, "--json").json
        assert "error" not in found, found
        counts = [(a["name"], a["passed"], a["failed"], a["unjudged"]) for a in found["agents"]]
        return counts, len(found["cases"])

    return analyze


def table(name, *rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def test_other_harnesses_words_are_read_beside_a_huge_cell(tallies):
    words = ["C", "I", "N", "PASS", "ERROR", "NaN"]
    rows = [[number, "mine", word, "long " * 60_000] for number, word in enumerate(words)]

    found = tallies(table("r.csv", ["case", "agent", "passed", "transcript"], *rows))

    assert found == ([("mine", 2, 2, 2)], 6)


def inspect_log(name, model, *scores, status="success"):
    """Two samples and two epochs. A score of None is a sample that ended in an error."""
    keys = [(sample, epoch) for epoch in (1, 2) for sample in ("a", 7)]
    samples = [
        {"id": sample, "epoch": epoch, "scores": {"match": {"value": score}} if score else {}}
        for (sample, epoch), score in zip(keys, scores, strict=False)
    ]
    about = {"dataset": {"sample_ids": ["a", 7]}, "config": {"epochs": 2}}
    header = {"version": 2, "status": status, "eval": {"task": "shop", "model": model, **about}}
    if name.endswith(".json"):
        Path(name).write_text(json.dumps({**header, "samples": samples}, indent=1))
        return name
    with zipfile.ZipFile(name, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("summaries.json", json.dumps(samples))
    return name


def test_inspects_logs_are_compared_in_the_order_given(tallies):
    old = inspect_log("z.eval", "m/old", "C", "I", "I", None)
    new = inspect_log("a.json", "m/new", "C", "C", status="cancelled")

    assert tallies(old, new) == ([("m/old", 1, 2, 1), ("m/new", 2, 0, 2)], 2)


def test_two_logs_of_one_model_are_two_versions(tallies):
    logs = inspect_log("before.eval", "m", *"CCCC"), inspect_log("after.eval", "m", *"IIII")

    assert tallies(*logs)[0] == [("m (before)", 4, 0, 0), ("m (after)", 0, 4, 0)]


def test_one_of_several_scores_must_be_chosen_and_partial_credit_is_refused(offline, tallies):
    log = inspect_log("a.eval", "m", {"kind": "C", "right": "I", "close": "P"})
    undecided = offline("experiment", "analyze", log)
    partial = offline("experiment", "analyze", log, "--scorer", "match.close")

    assert undecided.code == 4 and "--scorer" in undecided.stderr
    assert partial.code == 4 and "the score 'P'" in partial.stderr
    assert tallies(log, "--scorer", "match.right")[0] == [("m", 0, 1, 0)]


def test_inspects_table_of_samples_is_read(tallies):
    header = ["sample_id", "eval_id", "model", "id", "epoch", "score_match"]
    rows = [["s", "e1", "old", 1, 1, "I"], ["t", "e2", "new", 1, 1, "C"], ["u", "e2", "new", 1, 2]]

    assert tallies(table("s.csv", header, *rows)) == ([("old", 0, 1, 0), ("new", 1, 0, 1)], 1)


QUESTIONS = ["hi", "Hi", "hi"]
STATUSES = {"old": ["PASS", "FAIL", "FAIL"], "new": ["PASS", "PASS", "ERROR"]}
RESULTS = [
    {
        "provider": {"id": "echo", "label": label},
        "prompt": {"raw": question, "label": "Say\n{{q}}"},
        "promptIdx": column,
        "testIdx": number,
        "testCase": {"vars": {"q": question}},
        "success": status == "PASS",
        "failureReason": ["PASS", "FAIL", "ERROR"].index(status),
        "error": None if status == "PASS" else "It went wrong.",
    }
    for column, label in reversed(list(enumerate(STATUSES)))
    for number, (question, status) in enumerate(zip(QUESTIONS, STATUSES[label], strict=True))
]


@pytest.mark.parametrize("form", ["json", "jsonl", "csv", "older csv"])
def test_promptfoos_results_are_read_in_each_form(tallies, form):
    rows = list(zip(QUESTIONS, *STATUSES.values(), strict=True))
    old, new = (f"[{label}] Say\n{{{{q}}}}" for label in STATUSES)
    if form == "json":
        Path("out").write_text(json.dumps({"results": {"version": 3, "results": RESULTS}}))
    elif form == "jsonl":
        Path("out").write_text("".join(f"{json.dumps(each)}\n" for each in RESULTS))
    elif form == "csv":
        cells = ([q, "[FAIL] text", first, "1.00", "", second, "0.00"] for q, first, second in rows)
        table("out", ["q", old, "Status", "Score", new, "Status", "Score"], *cells)
    else:
        table("out", ["q", old, new], *([q, f"[{a}] (1.00) x", f"[{b}] x"] for q, a, b in rows))

    assert tallies("out") == ([("old", 1, 2, 0), ("new", 2, 0, 1)], 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}', "neither an Inspect log"),
        ('{"eval": {', "not valid JSON"),
        ('{"eval": {}, "status": "success"}', "eval.task"),
        ('{"results": [1]}', "Export it again"),
    ],
)
def test_other_json_is_refused_with_its_cause(offline, content, cause):
    Path("r.json").write_text(content)
    refused = offline("experiment", "analyze", "r.json")

    assert refused.code == 4 and cause in refused.stderr


def test_cases_with_one_template_are_one_piece_of_evidence(offline):
    rows = [f"c{n},{agent},{int(agent == 'b')},One" for n in range(8) for agent in "ab"]
    Path("results.csv").write_text("\n".join(["case,agent,passed,Template", *rows]))

    [found] = offline("experiment", "analyze", "results.csv", "--json").json["comparisons"]

    assert (found["acrossCases"]["templates"], found["acrossCases"]["verdict"]) == (
        1,
        "inconclusive",
    )
