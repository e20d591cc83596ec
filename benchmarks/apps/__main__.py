"""The app world: its rules against four HTTP clients and a real service, and what its proxy costs.

    python -m benchmarks.apps [clients] [real] [proxy] [tasks]

`clients` and `real` first install requests, httpx, boto3 and moto in a throw-away environment,
unless `--python` names one that has them.
"""

import argparse
import functools
import os
import subprocess
import venv

from benchmarks.apps import clients, costs, real
from benchmarks.speed.rig import rig

PACKAGES = ("requests", "httpx", "boto3", "moto", "flask", "flask-cors")


def install(folder):
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *PACKAGES])
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="clients|real|proxy|tasks")
    parser.add_argument("--python", help="One that has " + ", ".join(PACKAGES))
    asked = parser.parse_args()
    with rig() as lab:
        os.chdir(lab.folder)
        python = functools.cache(lambda: str(asked.python or install(lab.folder / "clients")))
        parts = {
            "clients": lambda: clients.measure(lab, python()),
            "real": lambda: real.measure(lab, python()),
            "proxy": lambda: costs.of_the_proxy(lab),
            "tasks": lambda: costs.of_thirty_tasks(lab),
        }
        if unknown := set(asked.parts) - set(parts):
            parser.error(f"there is no part {min(unknown)}")
        for name in asked.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
