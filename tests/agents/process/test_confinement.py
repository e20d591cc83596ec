"""By default a program sees neither the lab's keys nor its answers, and all else as before."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agentlab.agents.process import isolation
from agentlab.cases.catalogue import case_named
from agentlab.catalogue.agents import find_agent
from agentlab.core.settings import bundled
from agentlab.process import hide_and_exec
from agentlab.reports.narration import narrate
from agentlab.reports.run import report
from tests.support.own_agents import commit, exit_of, launch_of, write_files, write_program
from tests.support.runs import run
from tests.support.sandboxes import need_hiding, own_case

READS = """
import json, sys
def read(path):
    try:
        return len(open(path, "rb").read())
    except OSError:
        return 0
print(json.dumps([bool(read(path)) for path in sys.argv[1:]]))
"""


@pytest.fixture(autouse=True)
def _hiding():
    need_hiding()


def can_read(lab, paths, case="missing-config", **keys):
    lab.keyring.signing_key  # noqa: B018 - it is made on first use
    command = ["{python}", "agent.py", *(str(Path(path).absolute()) for path in paths)]
    saved = run(lab, case, write_program(READS, command=command, **keys))
    return json.loads(exit_of(saved).stdout.text), saved


def test_a_program_cannot_read_the_signing_key_or_any_case(lab):
    own, key = own_case(), lab.settings.home / "keys/signing.key"
    write_files(".", {".env": "A=b", "data.csv": "a"})
    shipped = next(bundled("scenarios").rglob("missing-config.toml"))
    hidden = [key, own, shipped, f"/proc/{os.getpid()}/root{key}"]

    found, saved = can_read(lab, [*hidden, ".env", "data.csv"], "mine")

    assert found == [False] * 4 + [True] * 2
    assert launch_of(saved).confinement == "confined"


def test_a_case_that_is_named_by_its_path_is_hidden_wherever_it_lies(lab):
    path = own_case("elsewhere/mine.toml")
    write_files("elsewhere", {"data.csv": "a"})

    found, _ = can_read(lab, [path, "elsewhere/data.csv"], case_named(str(path)))

    assert found == [False, True]


def test_an_old_commit_does_not_show_the_cases_that_were_checked_out_with_it(agentlab):
    own_case()
    write_program(
        "import os; print('saw', os.listdir('../../scenarios'), os.listdir('../../docs'))"
    )
    write_files(".", {"docs/a.md": "old", ".gitignore": "home"})
    commit(".")
    write_files("docs", {"a.md": "new"})

    agentlab("run", "mine", "--agent", "mine@git:HEAD")

    assert "saw [] ['a.md']" in agentlab("show", "latest").stdout


def test_a_module_that_it_keeps_among_the_cases_is_still_there(lab):
    own_case()
    write_files("scenarios", {"shared.py": "print('imported')"})
    agent = write_program({}, command=["{python}", "../../scenarios/shared.py"])

    assert exit_of(run(lab, "mine", agent)).stdout.text == "imported\n"


def test_a_confined_program_has_the_signals_and_variables_of_one_that_is_not(lab):
    shows = "grep SigIgn /proc/$$/status; env | grep -v ^AGENTLAB | sort; id -u; kill -SEGV $$"
    exits = [
        exit_of(run(lab, agent=write_program({}, command=["sh", "-c", shows], confine=confine)))
        for confine in (True, False)
    ]

    assert exits[0].stdout == exits[1].stdout
    assert exits[0].status == -signal.SIGSEGV


@pytest.mark.parametrize("why", ["switched off", "no namespaces"])
def test_a_run_that_could_read_them_is_sealed_as_unconfined(lab, monkeypatch, why):
    if why == "no namespaces":
        monkeypatch.setattr(isolation, "why_paths_cannot_be_hidden", lambda: why)

    found, saved = can_read(lab, [own_case()], "mine", confine=why != "switched off")

    assert (found, launch_of(saved).confinement) == ([True], "unconfined")
    assert "unconfined" in narrate(launch_of(saved))
    assert report(saved).confinement == "unconfined"


def test_a_blind_run_is_never_started_unconfined(lab):
    agent = find_agent(write_program("open('ran', 'w')", confine=False))
    blind = agent.model_copy(update={"origin": agent.origin.model_copy(update={"blind": True})})

    saved = run(lab, agent=blind)

    assert saved.verdict not in ("pass", "fail")
    assert not Path("agents/mine/ran").exists()


def test_a_user_who_is_not_root_cannot_undo_the_hiding():
    python = shutil.which("python3", path=os.defpath) if os.getuid() == 0 else sys.executable
    as_user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        write_files(folder, {"keys/key": "secret", "open": "plain "})
        script = shutil.copy(hide_and_exec.__file__, folder)
        Path(folder).chmod(0o755)
        tries = "umount keys; unshare -rm umount keys; cat open keys/key /proc/$PPID/cwd/keys/key"
        tries += "; LC_ALL=C stat keys/key 2>&1 | grep -o denied"
        hiding = f"{python} -I -S {script} 9 {folder}/keys -- sh -c '{tries}' 9>&1; true"

        done = subprocess.run(["sh", "-c", hiding], cwd=folder, capture_output=True, **as_user)

    assert done.stdout == b"plain denied\n"


def test_a_program_that_commits_its_work_does_not_delete_the_hidden_cases(lab):
    own = own_case()
    commits = (
        "date > work; git add -A ../..; git -c user.name=a -c user.email=a@b.example commit -am x"
    )
    agent = write_program({}, command=["sh", "-c", commits])
    write_files(".", {".gitignore": "home"})
    commit(".")

    saved = run(lab, "mine", agent)

    kept = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD"], text=True)
    assert launch_of(saved).confinement == "confined"
    assert {"agents/mine/work", str(own)} <= set(kept.split())
