"""Work on repairs in other processes, which may be killed in the middle of it."""

import os
import pkgutil
import signal
from contextlib import suppress

import pytest

from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.repairs import promotion
from agentlab.store.lab import connect
from tests.support.commands import PATIENCE
from tests.support.forked import FORKS
from tests.support.repairs import captured

_NOBODY = 65534


def start(work, lab, *arguments):
    """`work` is a function of this module, and is given a lab of its own on the same database."""
    settings = (lab.settings.home, lab.settings.database_url)
    process = FORKS.Process(target=_main, args=(work, *settings, *arguments), daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(PATIENCE)
    return process.exitcode


def capture_together(lab, barrier, times):
    barrier.wait(PATIENCE)
    for _ in range(times):
        captured(lab)


def killed_in(lab, action, function, when):
    """SIGKILL `before` or `after` the function's first call during `promote` or `roll_back`."""
    owner, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    real = getattr(owner, name)

    def dying(*arguments, **options):
        if when == "after":
            real(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, dying)
    getattr(promotion, action)(lab, "latest")


def denied_promotion(lab):
    """`access` goes by the real user, so root can ask as another and still reach the database."""
    with suppress(PermissionError):
        os.setreuid(_NOBODY, 0)
    with pytest.raises(BadInput, match="its folder is read-only"):
        promotion.promote(lab, "latest")


def _main(work, home, database_url, *arguments):
    work(connect(Settings(home=home, database_url=database_url)), *arguments)
