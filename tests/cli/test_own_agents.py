"""A user's own programs from the terminal: starters, old versions, exports and signals."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.experiments.report import load_experiment
from agentlab.store.saved_run import load_run
from tests.support.commands import eventually, trust
from tests.support.own_agents import (
    BROOD,
    BROOD_COMMAND,
    SOLVE,
    SUBMIT,
    assert_ended,
    brood,
    commit,
    exit_of,
    launch_of,
    write_files,
    write_program,
)
from tests.support.trying import CASE, attempts_of, carry_out, draft, scores

ONCE = (*CASE, "--repeats", 1, "--json")
RUN = ("run", "missing-config", "--agent")

# Its answer is right only while both the module and the prompt are those of one version.
TWO_PARTS = {
    "agent.py": SOLVE
    + """
from parts import PREFIX
answer["outcome"]["configurationKey"] = PREFIX + open("prompts/suffix").read()
tools.call("submit_answer", answer)
""",
    "parts.py": "PREFIX = 'DATABASE'",
    "prompts/suffix": "_URL",
    "prompts/picture": bytes(range(256)),
    ".env": "KEY=hunter2",
}
SPOILT = {"parts.py": "PREFIX = 'CACHE'", "prompts/suffix": "_HOST"}


@pytest.mark.parametrize("kind", ["command", "python"])
def test_a_starter_passes_as_written_and_is_never_overwritten(cli, kind):
    assert cli("agent", "new", "mine", "--kind", kind).code == 0

    ran = cli(*RUN, "mine", "--json")

    assert (ran.code, ran.json["agent"]["kind"]) == (0, kind)
    assert cli("agent", "new", "mine", "--kind", kind).code == 4


@pytest.mark.parametrize("keys", [{"command": ["no-such-program"]}, {"python": "agent:lost"}])
def test_an_agent_that_cannot_start_is_bad_input_and_nothing_runs(cli, keys):
    write_program("", **keys)

    for ran in (cli(*RUN, "mine", "--json"), cli("compare", "silent", "mine", *ONCE)):
        assert (ran.code, ran.json["error"]["code"]) == (4, "cannot_start")
    assert cli("runs", "--json").json["runs"] == []


def test_it_is_bad_input_too_when_only_the_attempt_can_tell(cli):
    ran = cli(*RUN, write_program("run = 'no function'", python="agent:run"), "--json")

    assert (ran.code, ran.json["error"]["code"]) == (4, "cannot_start")


def test_a_comparison_that_meets_such_an_agent_stops_as_bad_input(cli):
    write_program("run = 'no function'", python="agent:run")

    ran = cli("compare", "silent", "mine", *CASE, "--repeats", 1)

    assert ran.code == 4
    assert "resume" not in ran.stdout


def test_an_untapped_programs_experiment_does_not_claim_to_have_spent_nothing(cli, lab):
    write_program("")

    cli("compare", "silent", "mine", *ONCE)

    assert load_experiment(lab, "latest").progress.spent == "an unknown amount"


def test_a_program_whose_files_change_under_it_has_that_noted(cli):
    write_program("open('agent.py', 'a').write('# edited')")

    ran = cli(*RUN, "mine")

    assert "files changed while it ran" in ran.stderr


def test_each_way_of_naming_an_old_version_runs_the_old_code(cli, lab):
    write_program(TWO_PARTS, files=["prompts/**"])
    revision = commit()
    first = cli(*RUN, "mine", "--json").json
    write_files("agents/mine", SPOILT)
    old = ["mine@previous", f"mine@{first['agent']['sha256'][:8]}", "agents/mine@git:HEAD"]

    spoilt = cli(*RUN, "mine", "--json").json
    again = [cli(*RUN, name, "--json").json for name in old]

    assert first["git"] == {"revision": revision, "changesSha256": None}
    assert (spoilt["verdict"], spoilt["git"]["revision"]) == ("fail", revision)
    assert spoilt["git"]["changesSha256"]
    for each in again:
        assert (each["verdict"], each["agent"], each["git"]) == (
            "pass",
            first["agent"],
            first["git"],
        )
    copies = [launch_of(load_run(lab, each["id"])).from_copy for each in (first, *again)]
    assert copies == [False, True, True, True]
    assert Path("agents/mine/parts.py").read_text() == SPOILT["parts.py"]


def test_an_edit_in_the_middle_of_an_experiment_changes_none_of_its_runs(cli):
    editing = f"open({str(Path('agents/mine/agent.py').resolve())!r}, 'w').write('broken')"
    write_program(SUBMIT)
    write_program(editing, name="editor")

    ran = cli("compare", "editor", "mine", *ONCE, "--concurrency", 1)

    assert Path("agents/mine/agent.py").read_text() == "broken"
    assert scores(ran.json)["mine"] == (1, 0, 0)


def test_resume_runs_the_frozen_code_here_and_refuses_it_once_imported(cli, there):
    write_program(TWO_PARTS, files=["prompts/**"])
    cli("compare", "mine", "silent", *ONCE, "--queue")
    cli("experiment", "cancel", "latest")
    write_files("agents/mine", SPOILT)
    trust(there, cli)
    name = cli("experiment", "show", "latest", "--json").json["id"]
    assert cli("export", name, "--output", "bundle.json").code == 0
    assert there("import", "bundle.json").code == 0

    abroad, here = (each("experiment", "resume", name, "--json") for each in (there, cli))

    assert (abroad.code, abroad.json["error"]["code"]) == (4, "foreign_code")
    assert scores(here.json)["mine"] == (1, 0, 0)


def test_a_run_travels_whole_without_hidden_files_and_its_code_does_not_run(cli, there):
    write_program(TWO_PARTS, files=["**"])
    ran = cli(*RUN, "mine", "--json").json
    assert cli("export", "latest", "--output", "run.json").code == 0
    exported = Path("run.json").read_text()
    trust(there, cli)

    assert (there("verify", "run.json").code, there("import", "run.json").code) == (0, 0)
    assert there("evaluate", "latest").code == 0
    assert "PREFIX" in exported
    assert "hunter2" not in exported
    assert str(Path.cwd()) not in exported
    refused = there(*RUN, f"mine@{ran['agent']['sha256']}", "--json")
    assert (refused.code, refused.json["error"]["code"]) == (4, "foreign_code")
    Path("run.json").write_text(exported.replace("'DATABASE'", "'CACHE'"))
    assert there("verify", "run.json").code == 5


def test_ctrl_c_ends_all_that_the_agent_started_and_saves_its_output(agentlab, lab):
    write_program({"agent.sh": BROOD}, command=BROOD_COMMAND)
    process = agentlab.start(*RUN, "mine")
    started = brood()

    process.send_signal(signal.SIGINT)

    assert agentlab.finish(process).code == 130
    assert_ended(started)
    saved = load_run(lab, "latest")
    assert (saved.header.status, exit_of(saved).stdout.text) == ("cancelled", "so far so good\n")


def test_a_killed_lab_leaves_no_process_and_no_copy(agentlab, tmp_path):
    write_program({"agent.sh": BROOD}, command=BROOD_COMMAND)
    commit()
    write_files("agents/mine", {"pids": ""})  # Not in the commit, so the copy links to it.
    write_files("agents/mine", {"agent.sh": "exit"})
    (scratch := tmp_path / "scratch").mkdir()
    process = agentlab.start(*RUN, "mine@git:HEAD", TMPDIR=str(scratch))
    started = brood()
    assert any(scratch.iterdir())

    process.kill()

    assert_ended(started)
    eventually(lambda: not any(scratch.iterdir()))


def test_cancelling_an_experiment_ends_its_programs_and_saves_their_output(cli, lab):
    drafted = draft(write_program({"agent.sh": BROOD}, command=BROOD_COMMAND))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(carry_out, lab, drafted)
        started = brood()

        assert cli("experiment", "cancel", "latest").code == 0

        assert_ended(started)
    saved = load_run(lab, attempts_of(running.result())[0].run_id)
    assert (saved.header.status, exit_of(saved).stdout.text) == ("cancelled", "so far so good\n")
