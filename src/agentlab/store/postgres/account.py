"""Run PostgreSQL's programs for root, whom they refuse."""

import os
import pwd
import subprocess
from collections.abc import Iterator
from pathlib import Path

from agentlab.contracts.errors import HarnessFault


def unprivileged(folder: Path) -> list[str]:
    """The command prefix under which PostgreSQL may keep its data in `folder`.

    The prefix ends in an exec, so the process is PostgreSQL itself and signals reach it. For root,
    the folder is made if need be and handed to whoever PostgreSQL runs as.
    """
    if os.geteuid() != 0:
        return []
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    refusal = "there is no account named nobody"
    for prefix, uid, gid in _ways():
        try:
            _run([*prefix, "true"])
            _hand_over(folder, uid, gid)
            _run([*prefix, "test", "-w", str(folder)])
        except OSError as error:
            refusal = f"{error.filename}: {error.strerror}"
        except subprocess.CalledProcessError as error:
            refusal = error.stderr.strip() or "the account nobody cannot reach the folder"
        else:
            return prefix
    raise HarnessFault(
        "database_unavailable",
        f"PostgreSQL refuses to run as root, and neither a user namespace nor another account "
        f"can use {folder} ({refusal}).",
        "Run the lab as an ordinary user, or install util-linux for unshare and setpriv.",
    )


def _ways() -> Iterator[tuple[list[str], int, int]]:
    """Each prefix worth trying, with the owner that it needs the folder to have."""
    try:
        # initdb looks its user up, so even a namespace needs an ID that has an account.
        account = pwd.getpwnam("nobody")
    except KeyError:
        return
    uid, gid = account.pw_uid, account.pw_gid
    yield ["unshare", "--user", f"--map-user={uid}", f"--map-group={gid}", "--"], 0, 0
    # Containers often forbid namespaces. The account then keeps one capability, to pass through
    # folders such as /root that stay closed to its other processes. Docker grants only the second.
    for capability in ("dac_read_search", "dac_override"):
        become = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
        keep = [f"--inh-caps=-all,+{capability}", f"--ambient-caps=+{capability}"]
        # Without this bit access(2), which PostgreSQL uses to find itself, ignores capabilities.
        yield [*become, *keep, "--securebits=+no_setuid_fixup", "--"], uid, gid


def _run(command: list[str]) -> None:
    subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=True
    )


def _hand_over(folder: Path, uid: int, gid: int) -> None:
    """The folder itself changes owner last, so a hand-over that is cut short is done again."""
    if folder.stat().st_uid != uid:
        for path in [*folder.rglob("*"), folder.resolve()]:
            os.lchown(path, uid, gid)
