"""`agentlab stack`, and recording a stack that is not Daily, on processes."""

import json
from pathlib import Path

import pytest

from agentlab.core.settings import load_settings
from agentlab.stacks.daemon_client import StackClient
from tests.support.bakery import bakery
from tests.support.commands import eventually
from tests.support.stacks import alive, children_of

TELLS_ITS_KEY = ("stock.py", "\naddress =", "\nprint(os.environ['STOCK_KEY'])\naddress =")


@pytest.fixture
def stack(offline):
    def invoke(verb, *options):
        return offline("stack", verb, "--stack", "bakery", "--json", *options)

    yield invoke
    invoke("reset")


def started_since(before):
    return [process for process in alive(children_of()) if process not in before]


def test_the_example_is_recorded_from_only_its_stack_file(offline, tmp_path):
    file = bakery(tmp_path, ("stack.toml", "outage_seconds = 1", "outage_seconds = 0.01"))

    made = offline("capture", "record", "--quick", "--stack", str(file), "--fault=ledger-moved")

    assert made.code == 0, made.stdout
    assert made.stderr.startswith("plan: start a new copy of bakery on the process runtime")
    [capture] = load_settings().captures.iterdir()
    assert "Cannot read the ledger" in (capture / "evidence.jsonl").read_text()


def test_a_stack_keeps_its_data_when_stopped_and_loses_it_when_reset(stack, tmp_path):
    file, before = bakery(tmp_path, TELLS_ITS_KEY), children_of()
    up = stack("up").json
    assert up["services"] == {"stock": "running", "shop": "running"}
    assert stack("check").json["url"] == up["url"]
    assert "started with `--runtime process`" in stack("up", "--runtime=docker").stdout
    key = json.loads(Path(up["secretsFile"]).read_text())["stock_key"]
    eventually(lambda: "[REDACTED]" in stack("logs").stdout)
    assert key not in stack("logs").stdout

    assert set(stack("stop").json["services"].values()) == {"stopped"}
    assert "failed at services. stock is stopped" in stack("check").json["error"]["message"]
    ledger = StackClient(load_settings(), file).stack.scratch() / "stock" / "ledger.json"
    ledger.write_text('[{"name": "rye", "left": 0}, {"name": "spelt"}]')
    assert stack("up").json["url"] == up["url"]
    assert '"left": 0' in ledger.read_text()
    ledger.write_text("[]")
    assert "failed at probes" in stack("check").json["error"]["message"]

    (file.parent / "shop.py").write_text("")
    assert stack("up").json["error"]["code"] == "stack_changed"
    file.write_text("no longer TOML")
    assert stack("reset").json == {"removed": True}
    assert not started_since(before) and not ledger.exists()
    assert stack("reset").json == {"removed": False}
    assert stack("logs").json["error"]["code"] == "not_up"


def test_a_stack_that_cannot_start_is_removed_and_its_log_kept(stack, tmp_path):
    bakery(tmp_path, ("shop.py", "\naddress =", "\nsys.exit('no oven')\naddress ="))
    before = children_of()

    failed = stack("up")

    assert failed.code == 3
    assert "failed at start-up. The service shop exited with status 1" in failed.stdout
    assert not started_since(before)
    assert [each["message"] for each in stack("logs").json["logs"]] == ["no oven"]


def test_a_stack_whose_daemon_was_killed_can_still_be_reset(stack, tmp_path):
    bakery(tmp_path)
    before = children_of()
    stack("up")
    started = started_since(before)
    [daemon] = [each for each in started if "agentlab.stacks.daemon" in each.cmdline()]
    daemon.kill()
    eventually(lambda: not alive([daemon]))

    assert "the process that held it has ended" in stack("check").json["error"]["message"]
    assert stack("reset").code == 0
    assert len(started) == 3 and not alive(started)


def test_what_a_runtime_cannot_do_is_refused_before_anything_starts(offline, tmp_path, monkeypatch):
    def refusal(*options):
        done = offline("capture", "record", "--json", "--stack", str(file), *options)
        return done.code, done.json["error"]["code"]

    file = bakery(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert refusal("--fault=stock-cut-off") == (4, "unsupported_fault")
    assert refusal("--runtime=docker") == (3, "docker_failed")
    text = file.read_text()
    file.write_text(text.replace("\ncommand =", "\n# command ="))
    assert refusal("--runtime=process") == (4, "unsupported_runtime")
    file.write_text(text[: text.index("[docker]")] + text[text.index("[[probes]]") :])
    assert refusal("--runtime=docker") == (4, "unsupported_runtime")
    assert not list(load_settings().captures.glob("*"))
