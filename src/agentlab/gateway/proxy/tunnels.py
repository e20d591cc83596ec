"""An HTTPS proxy that decrypts the hosts which a case declares, and passes all others on unread.

Its certificate authority is made for one run and can vouch for those hosts alone. Its key is never
written down, and only the agent's own variables name it.
"""

import asyncio
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from agentlab.core.errors import HarnessFault, LabError
from agentlab.llm.network import CONNECT_SECONDS
from agentlab.process.copies import SCRATCH_PREFIX

Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_LIFETIME = timedelta(hours=2)
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "HTTPLIB2_CA_CERTS"),
)
_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Tunnels:
    def __init__(
        self, hosts: Mapping[str, Accept], folder: Path, fail: Callable[[LabError], None]
    ) -> None:
        self._hosts, self._fail, self._bundle = hosts, fail, folder / "bundle.pem"
        authority, self._tls = _certify(list(hosts), folder)
        # These variables replace a client's own list, so the usual authorities stay in it.
        usual = ssl.get_default_verify_paths().cafile
        self._bundle.write_bytes((Path(usual).read_bytes() if usual else b"") + b"\n" + authority)
        self._trusted = False
        self.passing: set[asyncio.Task[Any]] = set()

    def variables(self, address: str) -> dict[str, str]:
        return {
            **dict.fromkeys(("HTTPS_PROXY", "https_proxy"), address),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
            **dict.fromkeys(_BUNDLE_VARIABLES, str(self._bundle)),
            "NODE_USE_ENV_PROXY": "1",
        }

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        broken = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with closing(writer), suppress(*broken):
            method, target, _ = (
                (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ", 2)
            )
            host, _, port = target.lower().rpartition(":")
            if method != "CONNECT":
                writer.write(b"HTTP/1.1 405 Only CONNECT\r\nContent-Length: 0\r\n\r\n")
            elif accept := self._hosts.get(host.rstrip(".")):
                writer.write(_OPEN)
                await self._shake_hands(host, writer)
                await accept(reader, writer)
            else:
                await self._pass_on(host.strip("[]"), int(port), reader, writer)

    async def _shake_hands(self, host: str, writer: asyncio.StreamWriter) -> None:
        try:
            await writer.start_tls(self._tls)
        except OSError:
            if not self._trusted:
                refused = f"The agent's client did not accept the lab's certificate for {host}."
                advice = "It must read SSL_CERT_FILE or its like. Or lead it here by a `variable`."
                self._fail(HarnessFault("certificate_refused", refused, advice))
            raise
        self._trusted = True

    async def _pass_on(
        self, host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.current_task()
        assert task
        self.passing.add(task)
        task.add_done_callback(self.passing.discard)
        try:
            theirs, to_them = await asyncio.wait_for(
                asyncio.open_connection(host, port), CONNECT_SECONDS
            )
        except OSError:
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            return
        writer.write(_OPEN)
        await asyncio.gather(_copy(reader, to_them), _copy(theirs, writer))


@asynccontextmanager
async def open_tunnels(
    hosts: Mapping[str, Accept], fail: Callable[[LabError], None]
) -> AsyncIterator[Tunnels]:
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as folder:
        tunnels = await asyncio.to_thread(Tunnels, hosts, Path(folder), fail)
        try:
            yield tunnels
        finally:
            for task in tunnels.passing:
                task.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(64 * 1024):
            writer.write(chunk)
            await writer.drain()


def _certify(hosts: Sequence[str], folder: Path) -> tuple[bytes, ssl.SSLContext]:
    """Make an authority, and a server's context with the one certificate that it ever signs."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, now = x509.Name.from_rfc4514_string("CN=Agent Lab for one run"), datetime.now(UTC)
    names = [x509.DNSName(host) for host in hosts]

    def signed(
        subject: x509.Name, own: ec.EllipticCurvePrivateKey, *critical: x509.ExtensionType
    ) -> bytes:
        builder = x509.CertificateBuilder(
            issuer,
            subject,
            own.public_key(),
            x509.random_serial_number(),
            now - _LIFETIME,
            now + _LIFETIME,
        )
        ids = (
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        )
        for extension in (*critical, *ids):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    every_address = [x509.IPAddress(ip_network(each)) for each in ("0.0.0.0/0", "::/0")]
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    limits = (x509.BasicConstraints(True, 0), x509.NameConstraints(names, every_address))
    for_servers = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    leaf = signed(
        x509.Name.from_rfc4514_string("O=Agent Lab"),
        key,
        x509.SubjectAlternativeName(names),
        for_servers,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile(dir=folder) as file:  # `ssl` reads keys only from files.
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + leaf)
        file.flush()
        context.load_cert_chain(file.name)
    return signed(issuer, signer, signs_certificates, *limits), context
