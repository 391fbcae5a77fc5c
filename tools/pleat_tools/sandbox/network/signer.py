"""Adding a registry's token to a command's request, which the command itself never holds.

To do that inside HTTPS, the proxy answers for such a host with a certificate that only commands trust.
"""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
import socket
import ssl
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from pleat_tools.sandbox.network import addresses

STAND_IN = "pleat-adds-the-token"
# Each tool takes its trusted certificates from one of these.
_TRUST = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "npm_config_cafile",
    "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
)  # fmt: skip
_STORE_PASSWORD = "public"  # Java wants one, even for a store with no key in it.


@dataclass(frozen=True)
class Credential:
    is_https: bool
    host: str  # HOST:PORT
    path: str  # It is for all under this, which ends with a slash.
    header: str = field(repr=False)


class Signer:
    def __init__(
        self, credentials: list[Credential], folder: Path, environment: Mapping[str, str], authorities: Iterable[str]
    ) -> None:
        """Set up signing, with a certificate authority if any credential is for HTTPS.

        `authorities` names more files of certificates that the user trusts.
        """
        self._credentials = sorted(credentials, key=lambda each: -len(each.path))
        self.variables: dict[str, str] = {}
        self.java_options: list[str] = []
        self._files: list[Path] = []
        if any(each.is_https for each in credentials):
            self._make_authority(folder, [*authorities, *filter(None, map(environment.get, _TRUST))])

    def is_intercepted(self, host: str) -> bool:
        """Return whether the proxy is to look inside the HTTPS to a host."""
        return any(each.is_https and each.host == host for each in self._credentials)

    def sign_headers(self, is_https: bool, host: str, method: str, path: str, headers: list[bytes]) -> list[bytes]:
        """Return a request's headers with the token for its address added, or else unchanged.

        Only a request that reads is signed, so no command can publish. One with a login of its own keeps that.
        """
        own = [header for header in headers if header.lower().startswith(b"authorization:")]
        plain = unquote(path.partition("?")[0]).replace("\\", "/").replace(";", "/")
        may_be_signed = method in ("GET", "HEAD") and all(STAND_IN.encode() in header for header in own)
        fitting = (each for each in self._credentials if (each.is_https, each.host) == (is_https, host))
        found = next((each for each in fitting if f"{plain}/".startswith(each.path)), None)
        is_one_request = not any(re.search(rb"[\r\n]|^\s", header) for header in headers)
        if not found or not may_be_signed or not is_one_request or ".." in plain.split("/"):
            return headers
        # Another Host could lead the token to another tenant of the same server.
        others = [header for header in headers if header not in own and not header.lower().startswith(b"host:")]
        name = host.removesuffix(":443" if is_https else ":80")
        return [f"Host: {name}".encode(), *others, f"Authorization: {found.header}".encode()]

    async def relay(self, client: socket.socket, server: socket.socket, host: str) -> None:
        """Relay one HTTPS request, signed, and its answer.

        The registry's own certificate is checked before anything is sent.
        """
        name, _ = addresses.split(host)
        as_server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(name).configure_cert(as_server)
        with contextlib.ExitStack() as stack, contextlib.suppress(ValueError, EOFError, asyncio.LimitOverrunError):
            stack.callback(server.close)
            from_client, to_client = await _accept_tls(client, as_server)
            stack.callback(to_client.close)
            first, *headers = (await from_client.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
            method, path, _ = first.decode("latin-1").split(" ")
            try:
                from_server, to_server = await asyncio.open_connection(
                    sock=server.dup(), ssl=self._as_client, server_hostname=name
                )
            except ssl.SSLError as error:
                to_client.write(
                    build_refusal("502 Bad Gateway", f"the certificate of {name} is not trusted: {error.reason}")
                )
                return
            stack.callback(to_server.close)
            headers = [header for header in headers if not header.lower().startswith(b"connection:")]
            headers = [first, *self.sign_headers(True, host, method, path, headers), b"Connection: close"]
            to_server.write(b"\r\n".join(headers) + b"\r\n\r\n")
            stack.callback(asyncio.create_task(_copy(from_client, to_server)).cancel)
            await _copy(from_server, to_client)

    def close(self) -> None:
        for file in self._files:
            file.unlink(missing_ok=True)

    def _make_authority(self, folder: Path, named: list[str]) -> None:
        """Create a certificate authority, and write the files by which commands trust it.

        Its key stays in memory. Commands trust it beside all that the user's tools trust.
        """
        import certifi
        import trustme
        from cryptography import x509
        from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

        self._as_client = ssl.create_default_context()
        for file in (certifi.where(), *map(os.path.expanduser, named)):
            with contextlib.suppress(OSError):
                self._as_client.load_verify_locations(file)
        for certificate in _read_java_certificates():
            with contextlib.suppress(OSError):
                self._as_client.load_verify_locations(cadata=certificate)
        self._authority = trustme.CA(organization_name="Pleat's sandbox")
        trusted = [
            self._authority.cert_pem.bytes().decode(),
            *map(ssl.DER_cert_to_PEM_cert, self._as_client.get_ca_certs(True)),
        ]

        folder.mkdir(mode=0o700, exist_ok=True)
        name = f"trusted-{secrets.token_hex(4)}"
        bundle, store = folder / f"{name}.pem", folder / f"{name}.p12"
        self._files = [bundle, store]
        bundle.write_text("".join(trusted))
        certificates = []
        for text in trusted:  # The library frowns on some old roots, whose serial number is 0.
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
                certificates.append(x509.load_pem_x509_certificate(text.encode()))
        entries = [pkcs12.PKCS12Certificate(each, b"%d" % n) for n, each in enumerate(certificates)]
        store.write_bytes(pkcs12.serialize_java_truststore(entries, BestAvailableEncryption(_STORE_PASSWORD.encode())))
        self.variables = dict.fromkeys(_TRUST, str(bundle))
        self.java_options = [
            f"-Djavax.net.ssl.trustStore={store}",
            f"-Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}",
        ]


def _read_java_certificates() -> Iterator[bytes]:
    """Yield the certificates in the JDK's store.

    A company may have added its own there alone. Both formats of the JDK's store hold each as plain DER.
    """
    java = Path(os.path.realpath(shutil.which("java") or "/"))
    store = Path(os.environ.get("JAVA_HOME") or java.parent.parent, "lib/security/cacerts")
    data = store.read_bytes() if os.access(store, os.R_OK) else b""
    for start in re.finditer(rb"(?s)\x30\x82(..)\x30\x82..\xa0\x03", data):
        yield data[start.start() : start.start() + 4 + int.from_bytes(start[1])]


def build_refusal(status: str, reason: str) -> bytes:
    """Return a whole HTTP response that gives the reason for a failure."""
    body = f"Pleat's proxy: {reason}\n".encode()
    return f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def _accept_tls(
    client: socket.socket, context: ssl.SSLContext
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Answer a client's TLS handshake, and return the streams of the connection."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    transport, protocol = await loop.connect_accepted_socket(
        lambda: asyncio.StreamReaderProtocol(reader), client, ssl=context
    )
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 18):
            target.write(data)
            await target.drain()
