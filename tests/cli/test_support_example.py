"""`examples/support`, followed as its README says, on two of its tasks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import manual

EXAMPLE = Path(__file__).parents[2] / "examples/support"


@pytest.fixture
def model_url():
    command = [sys.executable, EXAMPLE / "scripted_model.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        yield model.stdout.readline().strip()
        model.kill()


def test_the_lab_is_named_only_in_two_short_files():
    written = [file.read_text().splitlines() for file in EXAMPLE.rglob("*.toml")]

    assert len(written) == 2
    assert sum(map(len, written)) <= 20
    assert not any("agentlab" in file.read_text().lower() for file in EXAMPLE.glob("*.py"))
    assert len((EXAMPLE / "tasks.jsonl").read_text().splitlines()) == 30


def test_a_double_refund_is_caught_a_key_mends_it_and_the_gate_tells_them_apart(
    agentlab, monkeypatch, model_url
):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    tasks = Path("tasks.jsonl")
    tasks.write_text("".join(tasks.read_text().splitlines(keepends=True)[1:3]))
    agentlab.environment |= {
        "OPENAI_BASE_URL": model_url,
        "OPENAI_API_KEY": "none",
        "SUPPORT_MODEL": "scripted",
    }
    printed = []

    def remembering(*words):
        done = agentlab(*words)
        printed.append(done.stdout)
        return done

    # Each run imports the SDK, and only with a margin does the gate take so few of them.
    fewer = {"agentlab compare": "--repeats 1 --margin 0.95 --json"}
    reader = manual.Reader(remembering, monkeypatch, fewer)
    reader.follow(Path("README.md"))

    mended, undone = (json.loads(each)["comparisons"][0] for each in printed[1:])
    assert mended["newViolations"] == []
    assert [each["rule"] for each in undone["newViolations"]] == ["duplicate_effect"]
