"""Availability of imported requests that were refused, and what a killed import leaves."""

import os
from pathlib import Path

import pytest

from tests.support.captures import ready, request
from tests.support.commands import Commands, eventually
from tests.worlds.attempts import Attempt


def access_log(*spells):
    """Each spell is a count, and the (path, status) pairs that it repeats, a second apart."""
    hits = [hit for count, *pairs in spells for hit in pairs * count]
    return "".join(
        f"::1 - - [02/Jun/2024:12:{at // 60:02d}:{at % 60:02d} +0000] "
        f'"GET {path} HTTP/1.1" {code} 1\n'
        for at, (path, code) in enumerate(hits)
    )


OK, DENIED = ("/cart", 200), ("/cart", 401)
LOGS = {
    "locked out": ([(3, OK), (40, DENIED)], "unknown"),
    "after many pages": ([(600, OK), (12, ("/cart", 429))], "unknown"),
    "for a time": ([(120, OK), (12, ("/cart", 403)), (120, OK)], "unknown"),
    "a lost route": ([(3, OK), (20, ("/cart", 404))], "unknown"),
    "sent to log in": ([(3, OK), (20, ("/cart", 302))], "unknown"),
    "beside health checks": ([(20, ("/healthz", 200), DENIED)], "unknown"),
    "after a recovery": ([(1, ("/cart", 503), OK), (20, DENIED)], "unknown"),
    "down beside health checks": ([(3, OK), (4, ("/cart", 503), ("/healthz", 200))], "unknown"),
    "up again beside them": ([(4, ("/cart", 503), ("/healthz", 200)), (1, OK)], "recovered"),
    "a route with IDs": ([(1, ("/healthz", 200), (f"/o/{n}", 401)) for n in range(20)], "unknown"),
    "down, with IDs": ([(1, (f"/o/a-{n}", 503), ("/healthz", 200)) for n in range(9)], "unknown"),
    "missing orders": ([(1, ("/o/1", 200), (f"/o/9{n}", 404)) for n in range(20)], "healthy"),
    "a scanner": ([(3, OK), (40, ("/wp-admin", 404))], "healthy"),
    "challenges": ([(20, DENIED, DENIED, OK)], "healthy"),
}


@pytest.mark.parametrize(("spells", "state"), LOGS.values(), ids=LOGS)
def test_a_run_of_refusals_is_never_healthy(cli, spells, state):
    Path("web.log").write_text(access_log(*spells))
    capture = cli("capture", "import", "web.log", "--json").json["captureId"]

    run = cli("run", "--capture", capture, "--json")

    assert run.code == 0 and f"rightly answered '{state}'" in run.stdout


@pytest.mark.parametrize(
    ("state", "failure", "recovery", "verdict"),
    [
        ("healthy", [], ["http-0001"], "fail"),
        ("failing", ["http-0002"], [], "fail"),
        ("recovered", ["http-0001"], ["http-0004"], "fail"),
        ("recovered", ["http-0002"], ["http-0004"], "pass"),
        ("unknown", [], [], "pass"),
    ],
)
@pytest.mark.parametrize("status", [401, 200])
def test_refused_probes_may_be_called_an_outage_and_never_healthy(
    tmp_path, status, state, failure, recovery, verdict
):
    refused = [request(second, status, {"status": "no"}) for second in (1, 2)]
    attempt = Attempt.on_recording(tmp_path, [ready(0), *refused, ready(3)]).read_requests()
    said = {"state": state, "failureEvidenceIds": failure, "recoveryEvidenceIds": recovery}

    assert attempt.submit(["http-0001", *failure, *recovery], availability=said).verdict == verdict


def test_a_killed_imports_folder_is_removed_and_a_live_ones_is_kept(lab, cli):
    os.mkfifo("slow.log")
    Path("api.log").write_text("2024-06-02 12:30:00 INFO up")

    def staged():
        return list(lab.settings.captures.glob(".import-*/*"))

    with Commands(lab.settings, cold=False) as commands:
        importing = commands.start("capture", "import", "slow.log")
        eventually(staged)
        assert cli("capture", "import", "api.log").code == 0 and staged()
        importing.kill()
        commands.finish(importing)

    assert cli("capture", "list").code == 0
    assert not list(lab.settings.captures.glob(".import-*"))
