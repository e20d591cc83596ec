"""The slow half of `scripts/install`: make or top up .venv, one command at a time."""

import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

VENV = Path(".venv").absolute()
PYTHON = VENV / "bin" / "python"
INSTALLED = VENV / "installed"
INSTALLING = VENV / "installing"
UV = shutil.which("uv")
# Python usually caches just the modules that it loads. Where it may not, as in many containers,
# every command would compile them again, which doubles its time.
COMPILE = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
HARNESS_FAULT = 3


def fail(message: str) -> None:
    print(message)
    sys.exit(HARNESS_FAULT)


def venv_runs(code: str) -> bool:
    if not PYTHON.exists():
        return False
    return subprocess.run([PYTHON, "-I", "-c", code], capture_output=True).returncode == 0


def create() -> None:
    """Replace an environment that is absent, half made, or whose Python is gone or too old."""
    if venv_runs(
        "import sys; assert sys.version_info >= (3, 11) and sys.prefix != sys.base_prefix"
    ):
        return
    # By its real name, so that an upgrade of `python3` cannot swap it under the packages.
    base = Path(sys.executable).resolve()
    INSTALLED.unlink(missing_ok=True)
    for folder in ("bin", "lib"):
        shutil.rmtree(VENV / folder, ignore_errors=True)
    if UV:
        subprocess.check_call([UV, "venv", "--quiet", "--allow-existing", "--python", base, VENV])
    else:
        subprocess.check_call([base, "-I", "-m", "venv", "--without-pip", VENV])


def installer(repair: bool) -> list[str | Path]:
    """The install command. To `repair` is to trust no package that looks installed."""
    if UV:
        options = ["--compile-bytecode"] * COMPILE + ["--reinstall"] * repair
        return [UV, "pip", "install", "--python", PYTHON, *options]
    if not venv_runs("import pip._internal.commands.install"):
        if not importlib.util.find_spec("ensurepip"):
            fail(
                "This Python cannot install packages: it has no ensurepip. On Debian or Ubuntu, "
                f"run `sudo apt install python3.{sys.version_info.minor}-venv`; or install uv."
            )
        subprocess.check_call([PYTHON, "-I", "-m", "ensurepip"], stdout=subprocess.DEVNULL)
    options = ["--compile" if COMPILE else "--no-compile"] + ["--ignore-installed"] * repair
    return [PYTHON, "-I", "-m", "pip", "install", "--disable-pip-version-check", *options]


def install(pins: str, state: str) -> None:
    cut_short = INSTALLING.exists()
    create()
    installed = INSTALLED.read_text() if INSTALLED.exists() else None
    if not cut_short and installed in (f"{pins} {state}", f"dev {state}"):
        return  # Another command did it while this one waited.
    print("Installing Agent Lab's packages into .venv; later runs skip this.", flush=True)
    wanted = ["--quiet", "--no-deps", "-r", f"requirements/{pins}.txt", "-e", "."]
    command = [*installer(repair=cut_short), *wanted]
    INSTALLING.touch()
    # The installer keeps the lock, so if this process is killed the next one waits for it.
    status = subprocess.call(command, close_fds=False)
    if status == 0:
        if COMPILE:  # An editable install leaves the lab's own source to this step.
            subprocess.call([PYTHON, "-I", "-m", "compileall", "-qq", "src"])
        INSTALLED.write_text(f"{pins} {state}")
    # An installer that gives up by itself, as when offline, has left every package whole.
    if status == 0 or (status > 0 and not cut_short):
        INSTALLING.unlink()
    if status != 0:
        raise subprocess.CalledProcessError(status, command)


def main(pins: str, state: str) -> None:
    try:
        VENV.mkdir(exist_ok=True)
        with (VENV / "install.lock").open("w") as lock:
            os.set_inheritable(lock.fileno(), True)
            fcntl.flock(lock, fcntl.LOCK_EX)
            install(pins, state)
    except OSError as error:
        fail(f"Cannot use {error.filename}: {error.strerror}. The checkout must be writable.")
    except subprocess.CalledProcessError:
        fail("The install failed, for the reason above. Mend that and run the same command again.")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(*sys.argv[1:])
