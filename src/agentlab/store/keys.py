"""The Ed25519 key that signs seals, and the public keys that are trusted. Neither is in a row."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from agentlab.core.canonical import parse_json, sha256
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, replace_file
from agentlab.core.models import Model
from agentlab.core.settings import Settings

_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)
_PURPOSE = b"agentlab seal\n"
"""Signed with each fingerprint, so that a seal can never stand for another kind of signature."""


class Seal(Model):
    fingerprint: str
    key_id: str
    public_key: str
    signature: str

    @classmethod
    def in_row(cls, row: object) -> "Seal":
        return cls(**{name: getattr(row, name) for name in cls.model_fields})

    def holds_for(self, document: bytes, purpose: bytes = _PURPOSE) -> bool:
        """Tell whether the key named here signed this document, whoever owns that key."""
        try:
            key = serialization.load_ssh_public_key(self.public_key.encode())
            signature = bytes.fromhex(self.signature)
            if not isinstance(key, Ed25519PublicKey):
                return False
            key.verify(signature, purpose + self.fingerprint.encode())
        except (InvalidSignature, *_UNREADABLE):
            return False
        return self == _seal(sha256(document), key, signature)


class Keyring:
    def __init__(self, settings: Settings, also_trust: Iterable[Path] = ()) -> None:
        self._named = settings.signing_key_file
        self._own = settings.home / "keys" / "signing.key"
        self._trusted = settings.home / "keys" / "trusted"
        self._known = {public_line(read_public_key(path)) for path in also_trust}

    @property
    def has_signing_key(self) -> bool:
        return self._named is not None or self._own.exists()

    @cached_property
    def signing_key(self) -> Ed25519PrivateKey:
        """The signing key. The lab's own is made on first use; a configured one must exist."""
        if not self.has_signing_key:
            _create(self._own)
        return _read_private_key(self._named or self._own)

    def seal(self, document: bytes) -> Seal:
        return sign(self.signing_key, document, _PURPOSE)

    def trusts(self, seal: Seal) -> bool:
        if seal.public_key in self._known:
            return True
        if seal.public_key in self._own_lines():
            self._known.add(seal.public_key)
            return True
        path = self._trusted / f"{seal.key_id}.pub"
        return path.is_file() and public_line(read_public_key(path)) == seal.public_key

    def stamp(self) -> tuple[tuple[Path, int], ...]:
        """Something that changes whenever what it trusts may have."""
        paths = [self._named or self._own, self._own, *sorted(self._trusted.glob("*.pub"))]
        return tuple((path, path.stat().st_mtime_ns) for path in paths if path.is_file())

    def trust(self, key: Ed25519PublicKey) -> None:
        self._trusted.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._trusted.mkdir(exist_ok=True)
        replace_file(self._trusted / f"{key_id(key)}.pub", f"{public_line(key)}\n".encode())

    def _own_lines(self) -> list[str]:
        paths = [path for path in (self._named, self._own) if path and path.is_file()]
        return [public_line(_read_private_key(path).public_key()) for path in paths]


def sign(key: Ed25519PrivateKey, document: bytes, purpose: bytes) -> Seal:
    fingerprint = sha256(document)
    return _seal(fingerprint, key.public_key(), key.sign(purpose + fingerprint.encode()))


def key_id(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw())[:16]


def public_line(key: Ed25519PublicKey) -> str:
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


def read_public_key(path: Path) -> Ed25519PublicKey:
    """Read a public key from an OpenSSH line, PEM, or either output of `key show`."""
    text = read_text(path).strip()
    with suppress(KeyError, AttributeError, *_UNREADABLE):
        if text.startswith("{"):
            text = parse_json(text)["publicKey"]
        pem = text.startswith("-----")
        key = (serialization.load_pem_public_key if pem else serialization.load_ssh_public_key)(
            text.encode()
        )
        if isinstance(key, Ed25519PublicKey):
            return key
    what = "a private key" if "PRIVATE KEY" in str(text) else "no Ed25519 public key"
    raise BadInput(
        "invalid_key",
        f"{path} holds {what}.",
        "On the signer's machine, run `agentlab key show > lab.pub` and use that file.",
    )


def _seal(fingerprint: str, key: Ed25519PublicKey, signature: bytes) -> Seal:
    return Seal(
        fingerprint=fingerprint,
        key_id=key_id(key),
        public_key=public_line(key),
        signature=signature.hex(),
    )


def _read_private_key(path: Path) -> Ed25519PrivateKey:
    pem = read_text(path).encode()
    with suppress(*_UNREADABLE):
        openssh = b"OPENSSH PRIVATE KEY" in pem
        load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
        key = load(pem, None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise BadInput(
        "invalid_key",
        f"{path} is not an Ed25519 private key without a passphrase.",
        "Restore it, or make one with `ssh-keygen -t ed25519 -N '' -f FILE`.",
    )


def _create(path: Path) -> None:
    """Create the signing key atomically, so that two first commands get the same key."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
