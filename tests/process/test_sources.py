"""Which files make a program's version, and how that version is laid out again."""

from pathlib import Path

import pytest

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.process.copies import Copy
from agentlab.process.file_trees import DISK, Commit
from agentlab.process.sources import MAX_FILES, Program
from tests.support.own_agents import commit, write_files

LARGE = b"x" * (2**20 + 1)
BINARY = bytes(range(256))
FILES = {
    "agent.py": "import json, kit.tools\n\ndef later():\n    from lazy import thing\n",
    "lazy.py": "this is not Python",
    "kit/__init__.py": "",
    "kit/tools.py": "from . import near\nfrom .far import *\n",
    "kit/near.py": "import agent",
    "kit/far.py": "",
    "kit/unused.py": "",
    "kit/__main__.py": "",
    "lab.yaml": "",
    "prompts/a.md": "",
    "prompts/deep/b.txt": "",
    "prompts/.key": "hunter2",
    "node_modules/left.js": "",
    ".env": "KEY=hunter2",
    ".kube/config": "hunter2",
    "../shared.txt": "",
}
IMPORTED = "agent.py lazy.py kit/__init__.py kit/tools.py kit/near.py kit/far.py"


@pytest.fixture
def folder(tmp_path):
    write_files("agents/mine", FILES)
    return tmp_path / "agents/mine"


@pytest.mark.parametrize(
    ("command", "globs", "expected"),
    [
        ("python3 agent.py {task}", "", IMPORTED),
        ("python3 ./agent.py", "*.py", IMPORTED),
        ("python3 -m kit", "", "kit/__init__.py kit/__main__.py"),
        ("tool --config=lab.yaml ../shared.txt prompts", "", "lab.yaml ../shared.txt"),
        ("lab.yaml", "", ""),
        ("tool", "prompts/**", "prompts/a.md prompts/deep/b.txt"),
        ("tool", "prompts/", "prompts/a.md prompts/deep/b.txt"),
        ("tool", "prompts/*.md **/b.t?t", "prompts/a.md prompts/deep/b.txt"),
        ("tool .env --config=.kube/config node_modules/left.js /dev/null", "", ""),
    ],
)
def test_a_version_is_what_is_named_imported_or_matched(folder, command, globs, expected):
    assert set(Program(command.split(), globs.split()).gather(DISK, folder)) == set(
        expected.split()
    )


def test_nothing_hidden_is_stored_by_any_way_of_naming_it(folder):
    words = ["tool", f"--config={folder}/.kube/config", f"{folder}/.env"]

    stored = Program(words, ["**"]).gather(DISK, folder)

    assert "agent.py" in stored
    assert "hunter2" not in str(stored)


def test_a_program_that_lives_under_a_hidden_folder_is_still_stored(folder):
    named = str(folder / ".kube/config")

    assert list(Program(["tool", named]).gather(DISK, folder / ".kube")) == [named]


@pytest.mark.parametrize("glob", ["promts/**", ".env", "prompts/.*", "/prompts"])
def test_a_glob_that_matches_nothing_is_refused(folder, glob):
    with pytest.raises(BadInput, match="matches no file"):
        Program(["tool"], [glob]).gather(DISK, folder)


@pytest.mark.parametrize(("count", "size"), [(MAX_FILES + 1, 0), (9, 2**20)])
def test_too_much_is_refused_and_not_cut_short(folder, count, size):
    write_files(folder / "data", {str(number): b"x" * size for number in range(count)})

    with pytest.raises(BadInput, match="Narrow `files`"):
        Program(["tool"], ["data"]).gather(DISK, folder)


def test_a_commit_gives_the_files_as_the_disk_had_them(folder):
    write_files(folder, {"data/large": LARGE, "data/binary": BINARY, "data/café au lait": "\r\n"})
    program = Program(["python3", "agent.py", "../shared.txt"], ["data/**", "prompts", "lab.yaml"])
    before = program.gather(DISK, folder)
    commit()
    folder.rename("elsewhere")

    assert program.gather(Commit("HEAD"), folder) == before


def laid_out(program, folder, files):
    copy = Copy(Path("copy").resolve(), folder, files)
    copy.write()
    copy.borrow_the_rest(program)
    return copy


@pytest.mark.parametrize("glob", ["**", "."])
def test_a_copy_has_the_old_files_and_what_no_version_holds_but_no_later_file(folder, glob):
    write_files(folder, {"binary": BINARY, "large": LARGE, "venv/pyvenv.cfg": ""})
    (folder / "linked").symlink_to("prompts")
    program = Program(["python3", "agent.py", "../shared.txt"], [glob])
    files = program.gather(DISK, folder)
    write_files(folder, {"binary": "new", "../shared.txt": "new", "prompts/later.md": ""})

    copied = laid_out(program, folder, files).folder

    assert len(files["large"]) < 200
    assert [(copied / name).read_bytes() for name in ("binary", "large", "../shared.txt")] == [
        BINARY,
        LARGE,
        b"",
    ]
    for borrowed in (".env", "prompts/.key", "venv", "node_modules", "linked"):
        assert (copied / borrowed).resolve() == (folder / borrowed).resolve(), borrowed
    assert not (copied / "prompts/later.md").exists()


def test_a_large_file_that_has_changed_is_never_passed_off_as_the_old_one(folder):
    write_files(folder, {"large": LARGE})
    program = Program(["tool", "large"])
    files = program.gather(DISK, folder)
    write_files(folder, {"large": LARGE + b"!"})

    assert program.gather(DISK, folder) != files
    with pytest.raises(HarnessFault, match="too large to store, and has changed"):
        laid_out(program, folder, files)


def test_an_absolute_path_leads_into_the_copy(folder):
    program = Program(["tool", f"--config={folder}/lab.yaml", "/dev/null"])

    copy = laid_out(program, folder, program.gather(DISK, folder))

    assert copy.respell(program.words) == ["tool", f"--config={copy.folder}/lab.yaml", "/dev/null"]
