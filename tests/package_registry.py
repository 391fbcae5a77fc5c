import base64
import functools
import socket
import ssl
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

TOKEN = "t0ken-of-the-test-registry"


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        registry, given = self.server, self.headers.get("Authorization", "")
        scheme, _, value = given.rpartition(" ")
        login = base64.b64decode(value).decode() if scheme == "Basic" else value
        registry.seen.append((self.command, self.headers["Host"], self.path, login))
        if not login.endswith(registry.token):
            return self.send_error(401)
        return super().send_head()

    def do_PUT(self):
        self.do_GET()


@pytest.fixture
def registry(project, tmp_path, monkeypatch):
    """A private registry on the loopback, under made-up names: files over HTTPS, for those who have its token."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named))
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("packages.invalid", "files.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "company.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    (folder := tmp_path / "registry").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as registry:
        registry.socket = context.wrap_socket(registry.socket, server_side=True, do_handshake_on_connect=False)
        registry.handle_error = lambda *_: None
        registry.folder, registry.seen, registry.token = folder, [], TOKEN
        registry.host = f"packages.invalid:{registry.server_port}"
        registry.url = f"https://{registry.host}"
        project.set(permissions={"sandbox": "auto", "allow": [f"net(127.0.0.1:{registry.server_port})"]})
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        yield registry
        registry.shutdown()
