"""The set-up scripts, on a tiny project that installs with no network."""

import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import missing

SCRIPTS = Path(__file__).parents[1] / "scripts"
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
WHEEL = "toy-1-py3-none-any.whl"
BACKEND = f"""
import shutil
def build_editable(wheel_directory, *_, **__):
    shutil.copy("{WHEEL}", wheel_directory)
    return "{WHEEL}"
"""
CONTENTS = {
    "toy.py": "import os, sys\ndef main():\n"
    "    print(os.getcwd(), os.environ['AGENTLAB_COMMAND'], *sys.argv[1:], sep='|')\n    return 7",
    "toy-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: toy\nVersion: 1\n",
    "toy-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "toy-1.dist-info/entry_points.txt": "[console_scripts]\nagentlab = toy:main\n",
    "toy-1.dist-info/RECORD": "",
}


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "my checkout"
    shutil.copytree(SCRIPTS, root / "scripts")
    (root / "requirements").mkdir()
    (root / "requirements/run.txt").write_text("")
    (root / "pyproject.toml").write_text(PROJECT)
    (root / "backend.py").write_text(BACKEND)
    with zipfile.ZipFile(root / WHEEL, "w") as wheel:
        for name, text in CONTENTS.items():
            wheel.writestr(name, text)
    return root


def lab(script, *arguments, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offline = {"PATH": path, "PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    environment = {**os.environ, **offline, **variables}
    return subprocess.run([script, *arguments], env=environment, capture_output=True, text=True)


def test_lab_installs_once_and_then_is_the_command_in_the_callers_folder(checkout, tmp_path):
    if not (shutil.which("uv") or importlib.util.find_spec("ensurepip")):
        missing("neither uv nor ensurepip is installed")
    link = tmp_path / "link"
    link.symlink_to(checkout / "scripts/lab")

    first = lab(link, "two words", PYTHONDONTWRITEBYTECODE="1")
    assert list(checkout.glob(".venv/**/toy.*.pyc")), "nothing else would compile it"
    second = lab(link, "two words")

    assert first.returncode == second.returncode == 7, first.stderr
    assert first.stdout == second.stdout == f"{tmp_path}|{link}|two words\n"
    assert ("Installing" in first.stderr, second.stderr) == (True, "")

    (checkout / "requirements/run.txt").write_text("./no-such-package\n")
    broken = lab(link)

    assert (broken.returncode, broken.stdout) == (3, "")
    assert "The install failed" in broken.stderr


def test_a_machine_without_a_recent_python_is_told_how_to_get_one(checkout, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("dirname", "cat", "cksum"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    refused = lab(checkout / "scripts/lab", PATH=str(tmp_path / "bin"))

    assert (refused.returncode, refused.stdout) == (3, "")
    assert "Python 3.11 or newer" in refused.stderr
