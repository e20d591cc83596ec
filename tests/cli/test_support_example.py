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


def test_a_double_refund_is_found_pinned_mended_and_kept_out_by_the_gate(
    agentlab, monkeypatch, model_url
):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    tasks = Path("tasks.jsonl")
    tasks.write_text("".join(tasks.read_text().splitlines(keepends=True)[:2]))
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

    # Each run imports the SDK, so only the likeliest faults are tried.
    fewer = {
        "agentlab explore": "--max-runs 5 --concurrency 3",
        "agentlab compare": "--repeats 1 --margin 0.95 --json",
    }
    readme = Path("README.md")
    again = "```sh\nagentlab explore support --agent support\n"
    readme.write_text(readme.read_text().replace(again, f"{again[:-1]}  # exits 2\n"))
    manual.Reader(remembering, monkeypatch, fewer).follow(readme)

    _, _, mended, undone = printed
    assert mended.startswith("Fixed f-")
    [broken] = json.loads(undone)["comparisons"][0]["newViolations"]
    assert (broken["case"], broken["rule"]) == ("double-refund", "duplicate_effect")
