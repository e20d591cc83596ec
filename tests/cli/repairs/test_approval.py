import io
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from agentlab.core.canonical import sha256
from agentlab.repairs.history import load_repair
from agentlab.repairs.promotion import promote
from tests.support.commands import PATIENCE, trust
from tests.support.forging import everything, with_triggers_off
from tests.support.repairs import BASELINE, GOOD, TARGET, registered_key, sign, write_key

ACCEPT = ("repair", "accept", "latest", "--reviewer-key", "reviewer")
PHRASE = "open sesame"


@pytest.fixture
def typing(monkeypatch):
    return lambda text: monkeypatch.setattr(sys, "stdin", io.StringIO(text))


@pytest.fixture
def locked(lab, held):
    write_key(passphrase=PHRASE)
    registered_key(lab)


def test_from_registering_to_rolling_back_each_command_prints_one_document(cli, held):
    write_key()
    added = cli("reviewer", "add", "reviewer.pub", "--name", "Me", "--json").json
    assert cli("reviewer", "list", "--json").json == {"reviewers": [added]}

    for arguments, state, content in (
        ((*ACCEPT, "--yes"), "accepted", BASELINE),
        (("repair", "promote", "latest"), "promoted", GOOD),
        (("repair", "receipt", "latest", "-o", "receipt.json"), "promoted", GOOD),
        (("repair", "verify", "latest"), "promoted", GOOD),
        (("repair", "rollback", "latest"), "stale", BASELINE),
    ):
        done = cli(*arguments, "--json")
        assert (done.code, done.json["state"], TARGET.read_text()) == (0, state, content)
        assert {"id", "occurrences", "candidates"} <= set(done.json)

    assert done.json["restoredSha256"] == sha256(BASELINE.encode())
    assert cli("reviewer", "remove", "Me", "--json").json == {"removed": [added]}
    assert cli("verify", "receipt.json").code == cli("repair", "verify", "latest").code == 0


def test_accept_shows_the_diff_and_the_evidence_and_signs_only_on_a_yes(
    cli, lab, sql, held, typing
):
    registered_key(lab)
    before = everything(sql)
    for answer, code in (("", 4), ("\n", 1), ("no\n", 1), ("yes, but\n", 1)):
        typing(answer)
        asked = cli(*ACCEPT)
        assert (asked.code, everything(sql)) == (code, before)
    shown = asked.stderr.partition("Sign for this change as The reviewer?")[0]
    for part in ("- Answer at once.", "+ Read the logs", "0/5", "5/5", "Try 1 of 1", "p = 0.031"):
        assert part in shown

    typing("Y\r\n")
    assert cli(*ACCEPT, "--json").json["approval"]["decision"]["afterSha256"] == held.held[0]


def test_a_wrong_or_missing_passphrase_or_an_unregistered_key_signs_nothing(
    cli, sql, locked, typing
):
    write_key("stranger")
    Path(".env").write_text(f"AGENTLAB_REVIEWER_PASSPHRASE='{PHRASE}'\n")
    before = everything(sql)
    for typed, key, code, saying in (
        ("wrong\n", "reviewer", 4, "not the passphrase"),
        ("", "reviewer", 4, "no terminal"),
        ("", "stranger", 1, "not a registered reviewer's"),
        ("", "absent", 4, "Cannot read"),
    ):
        typing(typed)
        refused = cli(*ACCEPT[:-1], key, "--yes")
        assert (refused.code, saying in refused.stderr, everything(sql)) == (code, True, before)


@pytest.mark.parametrize(
    ("typed", "variables"),
    [(f"{PHRASE}\r\ny\n", {}), ("y\n", {"AGENTLAB_REVIEWER_PASSPHRASE": PHRASE})],
)
def test_a_passphrase_comes_on_stdin_or_in_a_variable(cli, locked, typing, typed, variables):
    typing(typed)

    assert cli(*ACCEPT, "--json", **variables).json["state"] == "accepted"


def test_a_terminal_is_asked_for_the_passphrase_and_does_not_echo_it(lab, locked, agentlab):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("agentlab"), *ACCEPT],
        env=agentlab.environment,
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    screen = b""
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        for prompt, answer in ((b"passphrase: ", PHRASE), (b"[y/N]", "y")):
            while prompt not in screen:
                screen += (more := terminal.read(4096))
                assert more, screen
            terminal.write(f"{answer}\n".encode())
        assert process.wait(PATIENCE) == 0

    assert PHRASE.encode() not in screen
    assert load_repair(lab, "latest").state == "accepted"


def test_an_unfit_place_for_the_receipt_is_refused_before_the_swap(cli, lab, sql, held):
    sign(lab, held)
    Path("link.json").symlink_to("elsewhere.json")
    before = everything(sql)

    for path in (TARGET, "agents/oncall.toml", "link.json", "scenarios/r.json", "no/r.json", "."):
        assert cli("repair", "promote", "latest", "-o", path).code == 4, path
    assert (cli("repair", "receipt", "latest").code, everything(sql)) == (4, before)


def test_verify_tells_drift_from_tampering(cli, lab, sql, held):
    def verified():
        done = cli("repair", "verify", "latest", "--json")
        failing = [each["name"] for each in done.json["checks"] if not each["ok"]]
        return done.code, done.json["drift"], failing

    assert verified() == (0, False, [])
    promote(lab, sign(lab, held).id)
    Path("scenarios/holdout-1.toml").unlink()
    assert verified() == (1, False, ["Controls"])
    TARGET.write_text(BASELINE)
    assert verified() == (1, True, ["Target", "Controls"])
    TARGET.unlink()
    with_triggers_off(sql, "UPDATE runs SET verdict = 'pass'")
    assert verified() == (5, True, ["Target", "Evidence", "Controls"])


def test_a_receipt_is_checked_with_no_database_in_a_new_home(cli, lab, held, tmp_path):
    sign(lab, held)
    text = Path(cli("repair", "promote", "latest", "--json").json["receiptFile"]).read_text()
    Path("lab.pub").write_text(cli("key", "show").stdout)

    def verified(content, *options):
        Path("receipt.json").write_bytes(content)
        elsewhere = {"AGENTLAB_HOME": str(tmp_path / "new"), "AGENTLAB_DATABASE_URL": ""}
        return cli("verify", "receipt.json", *options, **elsewhere)

    trusted = verified(text.encode(), "--key", "lab.pub")
    assert (trusted.code, "by The reviewer" in trusted.stdout) == (0, True)
    assert verified(text.replace("\n", "\r\n").encode("utf-16"), "--key", "lab.pub").code == 0
    assert (
        verified(text.encode()).code == verified(text.encode(), "--key", "reviewer.pub").code == 2
    )
    for old, new in (('"tries": 1', '"tries": 0'), ('"promotion"', '"other"'), ("agentlab-", "")):
        assert verified(text.replace(old, new).encode(), "--key", "lab.pub").code == 5
    assert verified(text[:-9].encode()).code == 4
    assert not (tmp_path / "new").exists()
    assert str(Path.cwd()) not in text


def test_a_second_host_carries_a_repair_on_once_the_two_trust_each_other(cli, lab, held, tmp_path):
    def second(*arguments):
        return cli(*arguments, AGENTLAB_HOME=str(tmp_path / "second"))

    registered_key(lab)
    refused = second(*ACCEPT, "--yes")
    assert (refused.code, "key trust" in refused.stderr) == (1, True)
    assert second("repair", "verify", "latest").code == 2

    trust(second, cli)
    assert second(*ACCEPT, "--yes").code == 0
    assert cli("repair", "promote", "latest").code == 1
    trust(cli, second)
    assert (cli("repair", "promote", "latest").code, TARGET.read_text()) == (0, GOOD)
    assert second("repair", "receipt", "latest", "-o", "receipt.json").code == 0
    assert second("verify", "receipt.json").code == 0
    assert (second("repair", "rollback", "latest").code, TARGET.read_text()) == (0, BASELINE)
