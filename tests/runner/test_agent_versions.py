import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.core.errors import BadInput
from agentlab.runner.agent_versions import agent_named, version_in
from agentlab.runner.execute import enqueue_run
from tests.support.programs import missing
from tests.support.trying import write_agent

NEVER_CALLED = SimpleNamespace(url="http://127.0.0.1:9/v1")


def edit(instructions):
    write_agent(NEVER_CALLED, instructions=instructions)


def named(lab, name, **options):
    return agent_named(name, lambda: lab, **options)


def admit(lab, name="careful", **options):
    agent = named(lab, name, **options)
    enqueue_run(lab, load_case("no-logs"), agent)
    return agent


def git(*arguments):
    if not shutil.which("git"):
        missing("git is not installed")
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("were_run", "now", "previous"),
    [("a", "b", "a"), ("ab", "b", "a"), ("ab", "c", "b"), ("ab", "a", "b"), ("aba", "c", "a")],
    ids=["one edit", "both run", "two edits", "a revert", "a revert that was run"],
)
def test_previous_is_the_last_version_run_other_than_todays(lab, were_run, now, previous):
    for instructions in were_run:
        edit(instructions)
        admit(lab)
    edit(now)

    assert named(lab, "careful@previous").instructions == previous
    assert named(lab, "agents/careful.toml@previous").instructions == previous


def test_recalling_a_version_or_laying_options_over_the_file_leaves_previous_alone(lab):
    edit("a")
    oldest = admit(lab)
    edit("b")
    wanted = admit(lab, model="openai-chat:scripted")
    admit(lab, model="openai-chat:another")
    admit(lab, f"careful@{oldest.ref.sha256[:8]}")
    edit("c")

    assert named(lab, "careful@previous").ref == wanted.ref


def test_a_hash_names_a_version_by_path_and_after_its_file_is_gone(lab):
    edit("a")
    stored = admit(lab).ref
    edit("b")

    assert named(lab, f"agents/careful.toml@{stored.sha256[:6]}").ref == stored
    shutil.rmtree("agents")
    assert named(lab, f"careful@{stored.sha256}").ref == stored


def test_a_name_that_matches_no_version_says_why(lab):
    edit("a")
    stored = admit(lab).ref.sha256
    admit(lab, "ollama:one")

    for name, options, why in [
        ("careful@previous", {}, "No earlier version"),
        (f"careful@{'0' * 12}", {}, f"It has {stored[:12]}"),
        (f"careful@{stored}", {"model": "ollama:qwen3"}, "one exact version"),
        ("ollama:two@previous", {}, "needs an agent file"),
    ]:
        with pytest.raises(BadInput, match=why):
            named(lab, name, **options)


def test_a_date_in_a_models_name_is_not_a_version():
    name = "openai-chat:model@20250929"

    assert (named(None, name).definition.model, version_in(name)) == (name, None)


def test_a_git_revision_gives_the_files_as_committed_and_needs_no_database():
    edit("committed")
    committed = find_agent("careful").ref
    git("init", "-b", "main")
    git("add", "agents")
    git("commit", "-m", "Add an agent")
    edit("edited")

    assert named(None, "careful@git:main").ref == committed
    assert Path("agents/careful.md").read_text() == "edited"
    shutil.rmtree("agents")
    assert named(None, "agents/careful.toml@git:HEAD").ref == committed
    for revision, why in [("nowhere", "fetch it first"), ("", "needs a"), ("--help", "needs a")]:
        with pytest.raises(BadInput, match=why):
            named(None, f"agents/careful.toml@git:{revision}")
