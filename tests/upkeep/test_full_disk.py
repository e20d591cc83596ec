import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import missing

APART = ["unshare", "--user", "--map-root-user", "--mount"]


def test_a_full_disk_says_so_damages_nothing_and_can_still_be_pruned():
    if not shutil.which("unshare") or subprocess.run([*APART, "true"], check=False).returncode:
        missing("needs user namespaces, to mount a small disk")

    ended = subprocess.run(
        [*APART, sys.executable, "-m", "tests.support.full_disk"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        check=True,
    )

    assert json.loads(ended.stdout) == {
        "first run": "ok",
        "export": "disk_full",
        "capture": "disk_full",
        "experiment": "database_full",
        "left": ["old", 0],
        "start": "database_full",
        "prune": "ok",
        "seal": "verified",
    }
