"""Real scripts in real sandboxes. They probe only files and listeners that the test made."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import textwrap
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.settings import PACKAGE, bundled
from agentlab.process.sandbox.script_run import WORKSPACE, Bounds, Script, is_usable, run_script
from tests.support.commands import eventually
from tests.support.images import docker
from tests.support.sandboxes import first_on_path, only_bubblewrap, script

MIB = 1024 * 1024
BOUNDS = Bounds(20, 64 * MIB, processes=8, disk_bytes=MIB, output_bytes=10_000, files=50)
PRELUDE = """\
import os, sys, time
def can(act, *arguments):
    try:
        act(*arguments)
    except OSError:
        return False
    return True
def write(path, size=1):
    with open(path, "wb") as file:
        file.write(b"x" * size)
def forks(count, work=lambda: None):
    for _ in range(count):
        if not os.fork():
            kept = work()
            time.sleep(60)
"""


def script_of(code, files=(), read_only=(), **bounds):
    workspace = {"main.py": (PRELUDE + textwrap.dedent(code)).encode(), **dict(files)}
    return Script("main.py", workspace, dict(read_only), replace(BOUNDS, **bounds))


def printed(done):
    assert (done.status, done.stopped_by) == (0, None), done.stderr.text
    return json.loads(done.stdout.text)


def test_code_reads_its_source_and_reaches_nothing_else(sandbox, monkeypatch):
    with closing(sqlite3.connect("x.sqlite")) as database:
        database.executescript("CREATE TABLE t(n); INSERT INTO t VALUES (135)")
    source = Path("x.sqlite").read_bytes()
    monkeypatch.setenv("UNNAMED", "not passed on")
    outside = [script(name, "") for name in ("scenarios/expectation.toml", ".env")]
    outside += [bundled("scenarios"), bundled("fixtures"), bundled("README.md"), PACKAGE / "checks"]
    code = f"""
        import json, socket, sqlite3
        x = "/data/x.sqlite"
        opened = [sqlite3.connect(x), sqlite3.connect(f"file:{{x}}?mode=ro", uri=True)]
        write("/tmp/other")
        changes = [
            (write, x), (os.chmod, x, 0o666), (os.unlink, x), (os.rename, x, "/data/y"),
            (os.replace, "/tmp/other", x), (os.truncate, x, 0), (write, "/data/new"),
            (os.chmod, "/data", 0o777), (os.rename, "/data", "/moved"), (os.setuid, 0),
        ]
        places = [".", "/tmp", "/dev/shm", "/", "/dev", "/sandbox", os.path.dirname(os.__file__)]
        status = open("/proc/self/status").read().splitlines()
        print(json.dumps(dict(
            read=[each.execute("SELECT n FROM t").fetchone()[0] for each in opened],
            changed=[number for number, change in enumerate(changes) if can(*change)],
            seen=[path for path in {list(map(str, outside))} if os.path.exists(path)],
            writable=[place for place in places if os.access(place, os.W_OK)],
            connects=can(socket.create_connection, ("127.0.0.1", int(open("port").read()))),
            routes=open("/proc/net/route").read().splitlines()[1:],
            capabilities={{int(line.split()[1], 16) for line in status if line[:6] in
                ("CapEff", "CapPrm", "CapAmb")}} != {{0}},
            variable=os.environ.get("UNNAMED"),
            folder=os.getcwd(),
        )), file=open("/dev/stdout", "w"), flush=True)
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = {"port": b"%d" % listener.getsockname()[1]}
        done = run_script(script_of(code, port, {"x.sqlite": source}))

    assert printed(done) == {
        "read": [135, 135],
        "changed": [],
        "seen": [],
        "writable": [".", "/tmp", "/dev/shm"],
        "connects": False,
        "routes": [],
        "capabilities": False,
        "variable": None,
        "folder": WORKSPACE,
    }
    assert done.read_only_sha256 == {"x.sqlite": sha256(source)}


def test_the_workspace_comes_back_whatever_the_code_does_to_it_and_to_the_supervisor(sandbox):
    code = r"""
        import ctypes, resource, signal
        os.remove("old")
        open("deep/kept", "ab").write(b"!")
        write("deep/größe", 200_000)
        for name in (b"\xff", "line\nbreak"):
            write(name)
        os.symlink("/etc/passwd", "link")
        os.symlink("/", "root")
        os.mkfifo("pipe")
        for path in ("deep/kept", "deep", ".", "/tmp"):
            os.chmod(path, 0)
        for number in signal.valid_signals():
            can(os.kill, 1, number)
        reaches = [
            (resource.prlimit, 1, resource.RLIMIT_NOFILE, (0, 0)),
            (os.setpriority, os.PRIO_PROCESS, 1, 19),
            (os.sched_setscheduler, 1, os.SCHED_IDLE, os.sched_param(0)),
            (os.open, "/proc/1/fd/1", os.O_WRONLY),
            (os.open, "/proc/1/mem", os.O_RDWR),
        ]
        libc = ctypes.CDLL(None)
        calls = [libc.ptrace(0, 0, 0, 0), libc.unshare(0x10000000), libc.memfd_create(b"", 0)]
        print(any(can(*each) for each in reaches), calls, sorted(os.listdir("/proc/self/fd")))
        forks(1, os.setsid)
        os.kill(os.getpid(), 9)
    """
    sent = script_of(code, {"old": b"", "deep/kept": b"\0"})

    done = run_script(sent)

    assert done.stdout.text == "False [-1, -1, -1] ['0', '1', '2', '3']\n", done.stderr.text
    assert (done.status, done.stopped_by, done.whole) == (-9, None, True)
    assert done.workspace == {
        "main.py": sent.workspace["main.py"],
        "deep/kept": b"\0!",
        "deep/größe": b"x" * 200_000,
    }
    assert done.left_out == [r"line\nbreak", "link", "pipe", "root", r"\udcff"]


HOGS = {
    "memory": ("memory", "hog = b'x' * 2**29"),
    "memory in several": ("memory", "forks(4, lambda: b'x' * 30 * 2**20)"),
    "processes": ("processes", "forks(100)"),
    "disk": ("disk", "write('/tmp/a', 600_000); write('/dev/shm/a', 600_000)"),
    "deleted": ("disk", "f = open('a', 'wb'); os.remove('a'); f.write(b'x' * 2**21)"),
    "files": ("disk", "[write(f'/tmp/{n}', 0) for n in range(60)]"),
    "unmapped": (
        "memory",
        "import mmap; held = [mmap.mmap(-1, 2**23) for _ in range(64)]\n"
        "for each in held: each.write(b'x' * 2**23); each.madvise(mmap.MADV_DONTNEED)",
    ),
}


@pytest.mark.parametrize(
    ("sandbox", "hog"),
    [
        *(("bubblewrap", hog) for hog in HOGS if hog != "unmapped"),
        *(("docker", hog) for hog in ("memory", "unmapped", "processes", "disk")),
    ],
    indirect=["sandbox"],
)
def test_a_hog_is_stopped_by_the_bound_that_it_passed(sandbox, hog):
    bound, code = HOGS[hog]

    done = run_script(script_of(f"write('before')\n{code}\ntime.sleep(60)"))

    assert (done.stopped_by, done.whole, done.workspace["before"]) == (bound, True, b"x")


def test_an_endless_loop_is_stopped(sandbox):
    done = run_script(script_of("while True: pass", seconds=0.2))

    assert (done.status, done.stopped_by) == (None, "time")


@only_bubblewrap
def test_endless_output_is_stopped_and_says_how_much_is_left_out(sandbox):
    done = run_script(script_of("while True: print('x' * 999)"))

    assert (done.status, done.stopped_by) == (None, "output")
    assert done.stdout.omitted_bytes == done.stdout.bytes - BOUNDS.output_bytes > 0


@only_bubblewrap
def test_code_just_within_its_bounds_is_left_alone(sandbox):
    code = """
        import subprocess
        shared = b"x" * 40 * 2**20
        for _ in range(20):
            subprocess.run(["true"])
        forks(7)
        for number in range(49):
            write(str(number), 4096)
        time.sleep(0.05)
        print("1" + " " * 9998)
    """

    done = run_script(script_of(code, disk_bytes=50 * 4096))

    assert (printed(done), len(done.workspace)) == (1, 50)


@only_bubblewrap
@pytest.mark.parametrize(
    "code",
    [
        "write('a', 2**23)",
        "open('a', 'wb').truncate(2**40)",
        "write('a', 600_000); os.link('a', 'b')",
    ],
)
def test_a_workspace_that_outgrows_the_disk_is_given_back_as_it_was(sandbox, code):
    sent = script_of(code)

    done = run_script(sent)

    assert (done.stopped_by, done.whole, done.workspace) == ("disk", False, sent.workspace)


def test_a_workspace_that_is_too_large_already_is_not_run(no_sandbox):
    done = run_script(script_of("", {"large": bytes(MIB)}))

    assert (done.status, done.stopped_by, done.whole) == (None, "disk", False)


@only_bubblewrap
def test_the_labs_files_are_hidden_in_what_is_mounted_without_being_named(sandbox, monkeypatch):
    library = Path(os.__file__).parent
    monkeypatch.setenv("AGENTLAB_HOME", str(library / "wsgiref"))
    code = f"""
        places = {[str(library / name) for name in ("wsgiref", "xmlrpc", "html")]}
        print([int(bool(os.listdir(place)) or os.access(place, os.W_OK)) for place in places])
    """

    assert printed(run_script(replace(script_of(code), hidden=[library / "xmlrpc"]))) == [0, 0, 1]


@pytest.mark.parametrize(
    "wrong",
    [
        {"script": "absent.py"},
        {"read_only": {"a/b": b""}},
        *(
            {"workspace": {"main.py": b"", name: b""}}
            for name in ("../a", "/a", "", "a\0", "\udcff", "a" * 256, "main.py/a")
        ),
    ],
)
def test_a_bad_name_is_refused_before_anything_runs(no_sandbox, wrong):
    with pytest.raises(BadInput) as refused:
        run_script(replace(script_of(""), **wrong))

    assert refused.value.code == "invalid_script"


@given(st.text("a./\\\0", max_size=6))
def test_a_usable_name_has_one_spelling_and_stays_in_the_workspace(name):
    path = f"{WORKSPACE}/{name}"

    assert is_usable(name) == (os.path.normpath(path) == path and not {*name} & {*"\\\0"})


def test_with_no_sandbox_nothing_runs(no_sandbox):
    with pytest.raises(HarnessFault, match="needs a sandbox"):
        run_script(script_of(f"write({str(Path('ran').absolute())!r})"))

    assert not Path("ran").exists()


@only_bubblewrap
def test_a_broken_sandbox_is_a_harness_fault(sandbox, monkeypatch):
    first_on_path(monkeypatch, script("bin/bwrap", "#!/bin/sh\nexit 1"))

    with pytest.raises(HarnessFault) as fault:
        run_script(script_of(""))

    assert fault.value.code == "sandbox_failed"


@pytest.mark.skipif(sys.platform != "linux", reason="A container's processes show only on Linux.")
def test_killing_the_lab_leaves_nothing(sandbox, tmp_path):
    name, image = f"{uuid.uuid4().hex}.py", os.environ.get("AGENTLAB_SANDBOX_IMAGE")
    (scratch := tmp_path / "scratch").mkdir()
    code = f"""
        from agentlab.process.sandbox.script_run import Bounds, Script, run_script
        waits = b"import os, time; os.fork() or os.setsid(); time.sleep(60)"
        bounds = {replace(BOUNDS, seconds=60)}
        run_script(Script({name!r}, {{{name!r}: waits}}, {{"x": b"x"}}, bounds))
    """

    def inside():
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if f"{WORKSPACE}/{name}" in (each.info["cmdline"] or ())]

    def containers():
        return image and docker("ps", "-aq", f"--filter=ancestor={image}").stdout

    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}) as lab:
        eventually(lambda: len(inside()) == 2)
        lab.kill()

    assert eventually(lambda: not (inside() or containers()))
    assert not list(scratch.iterdir())
