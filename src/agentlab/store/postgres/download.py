"""A program that installs conda-forge's PostgreSQL: `download.py VERSIONS FOLDER`.

It prints the name of the install that it made in FOLDER. As a process of its own, it keeps
rattler's threads and event loop out of the caller's, and stops when that is interrupted.

rattler is no dependency of the lab. It takes 89 MB and is needed at most once, so it is fetched
here and deleted afterwards, unless it is already installed.
"""

import asyncio
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

RATTLER = "py-rattler==0.30.0"


def fetch_rattler(cache: Path) -> None:
    target = cache / "library"
    options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", str(target)]
    _run(*_installer(cache), *options, RATTLER)
    sys.path.append(str(target))


def _installer(cache: Path) -> list[str]:
    """Choose the installer that made this environment, so the user's index and proxy apply."""
    python = sys.executable
    if not importlib.util.find_spec("pip"):
        if uv := shutil.which("uv"):
            return [uv, "pip", "install", "--python", python]
        _run(python, "-P", "-m", "venv", str(cache / "pip"))
        python = str(cache / "pip/bin/python")
    return [python, "-P", "-m", "pip", "install", "--no-user", "--no-compile", "--retries=1"]


def _run(*command: str) -> None:
    # It inherits the caller's lock, as this process did.
    done = subprocess.run(command, capture_output=True, errors="replace", close_fds=False)
    if done.returncode:
        said = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        sys.exit(f"its installer, {RATTLER}, could not be fetched: {said}")


async def install(versions: str, folder: Path, cache: Path) -> Path:
    rattler = importlib.import_module("rattler")
    client = rattler.Client(timeout=300)
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {versions}"],
        gateway=rattler.Gateway(cache_dir=cache / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    server = next(record for record in records if record.name.normalized == "postgresql")
    prefix = folder / f"postgresql-{str(server.version).partition('.')[0]}"
    shutil.rmtree(prefix, ignore_errors=True)
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        client=client,
        execute_link_scripts=False,
        show_progress=False,
    )
    return prefix


def main(versions: str, folder: Path) -> None:
    cache = folder / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    try:
        if not importlib.util.find_spec("rattler"):
            fetch_rattler(cache)
        print(asyncio.run(install(versions, folder, cache)).name, flush=True)
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
    finally:
        shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
