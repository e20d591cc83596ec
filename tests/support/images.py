"""Base images made from this machine's own files, so that a real engine needs no registry."""

import ensurepip
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import uuid
import zipfile
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from agentlab.core.settings import Settings
from agentlab.store.postgres import programs

_NOT_NEEDED = re.compile(r"site-packages|test|idlelib|tkinter|ensurepip|config-.*|.*\.opt-\d\.pyc")
_DAILY_NEEDS = ("httpx2", "psycopg", "psycopg-binary", "psycopg-pool", "starlette", "uvicorn")
_PACKAGES = "packages"
_PIP_WHEELS = sysconfig.get_config_var("WHEEL_PKG_DIR")
_FOR_WHEELS = (
    *("libdl.so.2", "libgcc_s.so.1", "libpthread.so.0", "libresolv.so.2", "librt.so.1"),
    *("libstdc++.so.6", "libutil.so.1"),
)
# What Daily and compose.yaml rely on in the public image's own entry point.
_POSTGRES_ENTRY = """\
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --username="$POSTGRES_USER" --pwfile=/tmp/password --auth=scram-sha-256 \\
        --encoding=UTF8 --locale=C --no-sync
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    [ "$POSTGRES_DB" = postgres ] ||
        echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
exec "$@" -c listen_addresses='*' -c unix_socket_directories=
"""


def docker(*arguments, check=True):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=check)


def compose_program():
    """The plugin, or else the program of its own. None if neither is installed."""
    if shutil.which("docker") and docker("compose", "version", check=False).returncode == 0:
        return ["docker", "compose"]
    return shutil.which("docker-compose") and ["docker-compose"]


def left_of(project):
    """By name and not by the lab's label, so that what was never labelled shows too."""
    listings = (
        ("ps", "--all", "--format={{.Names}} {{.Labels}}"),
        ("network", "ls", "--format={{.Name}}"),
        ("volume", "ls", "--format={{.Name}} {{.Labels}}"),
        ("images", "--format={{.Repository}}:{{.Tag}}"),
    )
    lines = (line for listing in listings for line in docker(*listing).stdout.splitlines())
    return [line.split()[0] for line in lines if project in line]


@contextmanager
def python_image():
    """The usual image if it is here. Otherwise this machine's Python, so nothing is pulled."""
    usual = Settings().sandbox_image
    if sys.platform != "linux" or docker("image", "inspect", usual, check=False).returncode == 0:
        yield usual
        return
    with _imported("python", [_add_python], "ENV PATH=/usr/bin") as name:
        yield name


@contextmanager
def daily_images():
    """For a benchmark: name both base images in its environment, unless the user has."""
    with ExitStack() as held:
        for name, image in (("PYTHON", daily_python_image), ("POSTGRES", postgres_image)):
            if f"AGENTLAB_{name}_IMAGE" not in os.environ:
                os.environ[f"AGENTLAB_{name}_IMAGE"] = held.enter_context(image())
        os.environ["AGENTLAB_SANDBOX_IMAGE"] = os.environ["AGENTLAB_PYTHON_IMAGE"]
        yield


def daily_python_image():
    """It has Daily's packages already, so the Dockerfile's `pip install` needs no network."""
    # Debian marks its Python as managed by apt, and pip then refuses even to look.
    settings = f"ENV PATH=/usr/bin PYTHONPATH=/{_PACKAGES} PIP_BREAK_SYSTEM_PACKAGES=1"
    return _imported("daily", [_add_python, _add_packages], settings)


def lab_python_image():
    """With what the lab's own Dockerfile uses of the usual image: a shell, and `venv` with pip."""
    return _imported("base", [_add_python, _add_build_tools], "ENV PATH=/usr/bin:/bin")


def postgres_image():
    found = programs.locate(Settings().home)
    assert found, "PostgreSQL's server programs are not installed"
    return _imported(
        "postgres",
        [lambda archive: _add_postgres(archive, found.bin)],
        f"ENV PATH={found.bin}:/bin PGDATA=/var/lib/postgresql/data",
        "USER postgres",
        'ENTRYPOINT ["sh", "-e", "/entry"]',
    )


@contextmanager
def _imported(kind, fillers, *changes):
    name = f"agentlab-test-{kind}:{uuid.uuid4().hex}"
    importing = ["docker", "import", *(f"--change={change}" for change in changes), "-", name]
    with (
        subprocess.Popen(importing, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as engine,
        tarfile.open(fileobj=engine.stdin, mode="w|", dereference=True) as archive,
    ):
        for fill in fillers:
            fill(archive)
    assert engine.returncode == 0
    try:
        yield name
    finally:
        docker("image", "rm", name)


def _add_python(archive):
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    for path in {str(python), "/usr/bin/env", *_linked(python, *library.glob("lib-dynload/*.so"))}:
        archive.add(path)
    archive.add(
        library, filter=lambda each: None if _NOT_NEEDED.fullmatch(Path(each.name).name) else each
    )
    if python != Path("/usr/bin/python3"):
        _add(archive, "usr/bin/python3", type=tarfile.SYMTYPE, linkname=str(python))


def _add_packages(archive):
    wanted, files = list(_DAILY_NEEDS), set()
    while wanted:
        package = metadata.distribution(wanted.pop())
        files.update(file for file in package.files if ".." not in file.parts)
        needs = map(Requirement, package.requires or ())
        wanted += [each.name for each in needs if not each.marker or each.marker.evaluate()]
    for file in files:
        archive.add(file.locate(), f"{_PACKAGES}/{file}")
    linked = _linked(*(file.locate() for file in files if file.suffix == ".so"))
    for path in linked - {f"/{name}" for name in archive.getnames()}:
        if not path.startswith(sys.prefix):
            archive.add(path)
    wheels = _PIP_WHEELS or Path(ensurepip.__file__).parent
    with zipfile.ZipFile(next(Path(wheels).rglob("pip-*.whl"))) as pip:
        for name in pip.namelist():
            _add(archive, f"{_PACKAGES}/{name}", pip.read(name))
    _add(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)


def _add_build_tools(archive):
    tools = {name: shutil.which(name) for name in ("sh", "mkdir", "chown")}
    for name, path in tools.items():
        archive.add(path, f"bin/{name}")
    # Wheels for Linux may count on these, though Python itself does not.
    folder = next(Path(each).parent for each in _linked(tools["sh"]) if "libc." in each)
    libraries = {str(folder / name) for name in _FOR_WHEELS} | _linked(*tools.values())
    for path in libraries - {f"/{name}" for name in archive.getnames()}:
        archive.add(path)
    for path in filter(None, [Path(ensurepip.__file__).parent, _PIP_WHEELS]):
        archive.add(path)
    _add(archive, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
    _add(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)


def _add_postgres(archive, folder):
    shell, names = shutil.which("sh"), ("postgres", "initdb", "pg_isready")
    share, modules = (
        Path(subprocess.check_output([folder / "pg_config", option], text=True).strip())
        for option in ("--sharedir", "--pkglibdir")
    )
    own = [*(folder / name for name in names), modules / "plpgsql.so", modules / "dict_snowball.so"]
    for path in {*own, share, "/usr/share/zoneinfo/UTC", *_linked(shell, *own)}:
        archive.add(path)
    archive.add(shell, "bin/sh")
    _add(archive, "entry", _POSTGRES_ENTRY.encode())
    _add(archive, "etc/passwd", b"postgres:x:999:999::/tmp:/bin/sh\n")
    _add(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
    _add(archive, "var/lib/postgresql/data", type=tarfile.DIRTYPE, mode=0o700, uid=999, gid=999)


def _linked(*files):
    listed = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    return set(re.findall(r"(/\S+) \(0x", listed))


def _add(archive, name, content=b"", **attributes):
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    archive.addfile(entry, io.BytesIO(content))
