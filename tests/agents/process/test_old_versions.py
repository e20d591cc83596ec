"""An earlier version runs its own code however the project is installed, or it is refused."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

from agentlab.core.errors import BadInput
from agentlab.runner.agent_versions import agent_named
from tests.support.own_agents import commit, exit_of, write_files
from tests.support.programs import missing
from tests.support.runs import run

PYTHON = "../.venv/bin/python"
PACKAGE = {
    "__init__.py": "",
    "__main__.py": "from support.cli import main\nmain()\n",
    "cli.py": "from . import words\ndef main():\n    print(words.WORD)\n",
    "words.py": "WORD = 'old'\n",
}


def write_agent(*command, **keys):
    keys = {"name": "support", "command": command, **keys}
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    write_files(".", {"agents/support.toml": text, ".gitignore": ".venv\nhome\ndist\n"})


def site_packages():
    if not Path(".venv").exists():
        venv.create(".venv", symlinks=True)
    return next(Path(".venv").absolute().glob("lib/python*/site-packages"))


def install_editable(root):
    """As pip leaves it: a .pth file that names the folder, and a console script."""
    write_files(f"{root}/support", PACKAGE)
    write_files(site_packages(), {"__editable__.support-1.pth": f"{Path(root).absolute()}\n"})
    script = Path(".venv/bin/support")
    script.write_text(f"#!{script.absolute().parent}/python\nfrom support.cli import main\nmain()")
    script.chmod(0o755)


def named(lab, name):
    return agent_named(name, lambda: lab)


def printed(lab, name):
    exited = exit_of(run(lab, agent=named(lab, name)))
    return exited.stdout.text.strip() or exited.stderr.text


def edit(path):
    Path(path).write_text(Path(path).read_text().replace("old", "new"))


@pytest.mark.parametrize(
    ("root", "command", "keys"),
    [
        ("src", [PYTHON, "-m", "support"], {}),
        ("src", [PYTHON, "-m", "support"], {"files": ["../src/**"]}),
        (".", [PYTHON, "-m", "support"], {}),
        ("libs/core", ["../.venv/bin/support"], {}),
        ("src", ["sh", "-c", f"{PYTHON} -m support"], {}),
        ("src", [PYTHON, "-c", "from support.cli import main; main()"], {}),
    ],
    ids=["module", "with files", "flat", "console script", "shell", "inline"],
)
def test_an_editable_install_does_not_lend_todays_code_to_an_old_version(lab, root, command, keys):
    install_editable(root)
    write_agent(*command, **keys)
    assert printed(lab, "support") == "old"  # Before there is a repository.
    commit(".")
    edit(f"{root}/support/words.py")

    found = [printed(lab, f"support{version}") for version in ("", "@git:HEAD", "@previous")]

    assert found == ["new", "old", "old"]


def test_a_package_on_pythonpath_is_part_of_the_version(lab, monkeypatch):
    write_files("lib/support", PACKAGE)
    monkeypatch.setenv("PYTHONPATH", str(Path("lib").absolute()))
    write_agent("{python}", "-m", "support", env=["PYTHONPATH"])
    commit(".")
    edit("lib/support/words.py")

    assert [printed(lab, name) for name in ("support", "support@git:HEAD")] == ["new", "old"]


def test_an_isolated_package_is_imported_from_its_own_copy(lab):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    install_editable("src")
    write_agent(PYTHON, "-m", "support", isolate=True)
    commit(".")
    edit("src/support/words.py")

    assert [printed(lab, name) for name in ("support", "support@git:HEAD")] == ["new", "old"]


def test_a_commit_runs_among_its_own_files_even_those_that_no_version_stores(lab):
    reads = "import glob\nprint(*sorted(open(name).read() for name in glob.glob('../prompts/*')))"
    write_files(".", {"agents/bot.py": reads, "prompts/a.md": "old"})
    write_agent("{python}", "bot.py")
    first = commit(".")
    write_files("prompts", {"a.md": "new", "b.md": "later"})
    commit(".")
    index = Path(".git/index").read_bytes()

    assert printed(lab, f"support@git:{first}") == "old"
    assert printed(lab, "support") == "later new"
    assert Path(".git/index").read_bytes() == index


def test_the_scripts_that_a_script_starts_are_part_of_the_version(lab):
    scripts = {
        "go.sh": f"{sys.executable} bot.py",
        "bot.py": "import words",
        "words.py": "print('old')",
    }
    write_files("agents", scripts)
    write_agent("sh", "go.sh")
    assert printed(lab, "support") == "old"
    edit("agents/words.py")

    assert [printed(lab, name) for name in ("support", "support@previous")] == ["new", "old"]


def test_the_modules_that_javascript_imports_are_part_of_the_version(lab):
    scripts = {"bot.js": "require('./lib'); require('fs')", "lib/index.js": "import '../a.mjs'"}
    write_files("agents", {**scripts, "a.mjs": "", "unused.js": ""})
    write_agent("node", "bot.js")

    assert set(named(lab, "support").files) == {"bot.js", "lib/index.js", "a.mjs"}


def test_a_stored_version_is_refused_after_an_edit_to_a_prompt_that_it_does_not_store(lab):
    code = "print(open('prompt.md').read()); open('log.txt', 'a').write('ran') # old"
    write_files("agents", {"bot.py": code, "prompt.md": "old"})
    write_agent("{python}", "bot.py")
    printed(lab, "support")
    edit("agents/bot.py")
    printed(lab, "support")
    assert printed(lab, "support@previous") == "old"

    edit("agents/prompt.md")

    with pytest.raises(BadInput, match=r"it may read prompt\.md, which it does not store"):
        named(lab, "support@previous")


def isolated_mode():
    install_editable("src")
    write_agent(PYTHON, "-I", "-m", "support")


def absolute_path():
    write_files("src/support", PACKAGE)
    write_files("agents", {"go.sh": f"cd {Path('src').absolute()} && python3 -m support"})
    write_agent("sh", "go.sh")


def built_output():
    write_files("src/support", PACKAGE)
    write_files("dist", {"bot.js": ""})
    write_agent("node", "../dist/bot.js")


def unknown_code():
    write_files("src/support", PACKAGE)
    write_agent("docker", "run", "support")


def copied_install():
    write_files("src/support", PACKAGE)
    write_files(site_packages() / "support", PACKAGE)
    Path("pyproject.toml").touch()
    write_agent(PYTHON, "-m", "support")


def linked_node_module():
    write_files("src/support", PACKAGE)
    write_files("agents", {"bot.js": "require('support')"})
    Path("node_modules").mkdir()
    os.symlink("../src/support", "node_modules/support")  # noqa: PTH211
    write_agent("node", "bot.js")


@pytest.mark.parametrize(
    ("set_up", "why"),
    [
        (isolated_mode, "-I and -E"),
        (absolute_path, "by its absolute path"),
        (built_output, "holds no ../dist/bot.js"),
        (unknown_code, "names none of its own files"),
        (copied_install, "the installed copy of ../src/support/words.py"),
        (linked_node_module, "node_modules links support"),
    ],
)
def test_a_commit_that_would_reach_other_code_is_refused(set_up, why):
    set_up()
    commit(".")
    edit("src/support/words.py")

    with pytest.raises(BadInput, match="support@git:HEAD cannot run as it was") as refusal:
        named(None, "support@git:HEAD")

    assert why in refusal.value.message


def test_two_arms_of_one_version_are_said_to_be_the_same_before_and_after_the_runs(agentlab):
    write_agent("true")
    commit(".")
    once = ("--case", "missing-config", "--repeats", 1)

    compared = agentlab("compare", "support@git:HEAD", "support", *once)

    for text in (compared.stderr, compared.stdout):
        assert "support@git:HEAD and support are the same version" in " ".join(text.split())
    assert "same version" not in agentlab("compare", "hasty", "support", *once).stdout


@pytest.mark.parametrize(
    ("reads", "changed", "refused"),
    [
        ("[*(Path(__file__).parent / 'texts').glob('*')]", "src/support/texts/a.md", True),
        ("[*Path('../prompts').glob('*')]", "prompts/a.md", True),
        ("__import__('support.' + 'plugin')", "src/support/plugin.py", True),
        ("pass", "src/support/plugin.py", False),
    ],
)
def test_an_uncommitted_version_is_refused_if_a_file_that_it_may_load_has_changed(
    lab, reads, changed, refused
):
    install_editable("src")
    words = f"from pathlib import Path\n{reads}\nWORD = 'old'\n"
    write_files(".", {"src/support/words.py": words, changed: "# old"})
    write_agent(PYTHON, "-m", "support")
    assert printed(lab, "support") == "old"
    edit("src/support/words.py")
    edit(changed)

    if refused:
        with pytest.raises(BadInput, match=Path(changed).name):
            named(lab, "support@previous")
    else:
        assert printed(lab, "support@previous") == "old"
