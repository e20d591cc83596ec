import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import serialization as spelling
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.store.keys import Keyring, public_line, read_public_key


def keyring(home, **settings):
    return Keyring(Settings(home=home, **settings))


def test_first_commands_at_once_agree_on_one_private_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        signers = set(pool.map(lambda _: keyring(tmp_path).seal(b"").key_id, range(8)))

    (key,) = (tmp_path / "keys").iterdir()
    assert len(signers) == 1
    assert stat.S_IMODE(key.stat().st_mode) == 0o600


def test_a_stranger_is_trusted_only_while_their_key_is_on_file(tmp_path):
    mine, theirs = keyring(tmp_path / "mine"), keyring(tmp_path / "theirs")
    seal = theirs.seal(b"document")
    assert seal.holds_for(b"document")
    assert not mine.trusts(seal)

    mine.trust(theirs.signing_key.public_key())
    assert mine.trusts(seal)

    (tmp_path / "mine" / "keys" / "trusted" / f"{seal.key_id}.pub").unlink()
    assert not mine.trusts(seal)


@pytest.mark.parametrize("form", [spelling.PrivateFormat.OpenSSH, spelling.PrivateFormat.PKCS8])
def test_a_named_key_signs_and_older_seals_stay_trusted(tmp_path, form):
    older, key = keyring(tmp_path).seal(b""), Ed25519PrivateKey.generate()
    path = tmp_path / "ci.key"
    path.write_bytes(key.private_bytes(spelling.Encoding.PEM, form, spelling.NoEncryption()))

    named = keyring(tmp_path, signing_key_file=path)

    assert named.seal(b"").public_key == public_line(key.public_key())
    assert named.trusts(older)


def test_a_named_key_that_is_missing_is_never_replaced_by_a_new_one(tmp_path):
    with pytest.raises(BadInput, match=r"ci\.key"):
        keyring(tmp_path, signing_key_file=tmp_path / "ci.key").seal(b"")

    assert list(tmp_path.iterdir()) == []


def test_a_public_key_is_read_however_it_was_passed_on(tmp_path):
    key = Ed25519PrivateKey.generate().public_key()
    line = public_line(key)
    pem = key.public_bytes(spelling.Encoding.PEM, spelling.PublicFormat.SubjectPublicKeyInfo)

    for text in (line, f"{line} a comment\n", pem.decode(), json.dumps({"publicKey": line})):
        (tmp_path / "lab.pub").write_text(text, encoding="utf-16", newline="\r\n")
        assert read_public_key(tmp_path / "lab.pub") == key


def test_a_private_key_given_as_a_public_one_is_named_for_what_it_is(tmp_path):
    keyring(tmp_path).seal(b"")

    with pytest.raises(BadInput, match="holds a private key"):
        read_public_key(tmp_path / "keys" / "signing.key")
