import subprocess
from pathlib import Path
from shutil import which

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from agentlab.core.errors import BadInput, Refused
from agentlab.core.settings import Settings
from agentlab.repairs.approval import (
    add_reviewer,
    list_reviewers,
    read_reviewer_key,
    registered,
    remove_reviewer,
)
from agentlab.store.keys import Keyring, public_line
from agentlab.store.lab import Lab
from tests.support.programs import missing
from tests.support.repairs import write_key

PUBLIC = Path("reviewer.pub")


def test_a_key_from_ssh_keygen_opens_with_its_passphrase(lab):
    if not which("ssh-keygen"):
        missing("ssh-keygen")
    options = ["-q", "-t", "ed25519", "-a", "1", "-N", " pässe partout ", "-f", "reviewer"]
    subprocess.run(["ssh-keygen", *options], check=True)

    key = read_reviewer_key(Path("reviewer"), lambda: " pässe partout ")

    assert add_reviewer(lab, PUBLIC, "Me") == registered(lab, public_line(key.public_key()))
    for wrong in ("pässe partout", "", "\udc80"):
        with pytest.raises(BadInput, match="not the passphrase"):
            read_reviewer_key(Path("reviewer"), lambda: wrong)  # noqa: B023


def test_both_halves_are_read_as_windows_saves_them(lab):
    private = write_key()
    texts = {path: path.read_text().replace("\n", "\r\n") for path in (private, PUBLIC)}
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for path, text in texts.items():
            path.write_bytes(text.encode(encoding))
        line = public_line(read_reviewer_key(private, str).public_key())
        assert add_reviewer(lab, PUBLIC, "Me").public_key == line

    assert len(list_reviewers(lab)) == 1


def test_the_wrong_kind_or_half_of_a_key_is_refused(lab):
    write_key()
    write_key("rsa", key=rsa.generate_private_key(65537, 2048))
    Path("lab.pub").write_text(public_line(lab.keyring.signing_key.public_key()))
    for name, saying in (("reviewer", "private key"), ("rsa.pub", "no Ed"), ("lab.pub", "own key")):
        with pytest.raises(BadInput, match=saying):
            add_reviewer(lab, Path(name), "Me")
    for name in ("reviewer.pub", "rsa"):
        with pytest.raises(BadInput, match="not an OpenSSH Ed25519 private key"):
            read_reviewer_key(Path(name), str)

    assert list_reviewers(lab) == []


def test_a_key_has_one_name_until_it_is_removed(lab):
    write_key()
    first = add_reviewer(lab, PUBLIC, " Me ")
    for name in ("Another", "", "two\nlines"):
        with pytest.raises(BadInput):
            add_reviewer(lab, PUBLIC, name)

    assert remove_reviewer(lab, first.key_id) == [first]
    assert add_reviewer(lab, PUBLIC, "Another").name == "Another"


def test_a_row_that_this_lab_did_not_seal_is_nobody(lab, sql, tmp_path):
    write_key()
    intruder = Lab(lab.settings, lab.database, Keyring(Settings(home=tmp_path / "other")))
    line = add_reviewer(intruder, PUBLIC, "Me").public_key
    with pytest.raises(Refused):
        registered(lab, line)

    real = add_reviewer(lab, PUBLIC, "Me")
    assert list_reviewers(lab) == [real]
    sql.execute("UPDATE reviewers SET body = replace(encode(body, 'escape'), 'Me', 'You')::bytea")
    assert list_reviewers(lab) == []
