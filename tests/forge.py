"""As much of GitHub as `gh pr create` needs. It listens on a Unix socket, so that gh can reach nothing else."""

import json
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

HOST = "forge.example"
REPOSITORY = {
    "id": "R1",
    "name": "shop",
    "owner": {"login": "acme"},
    "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        query, opened = asked["query"], self.server.pull_requests
        if "createPullRequest" in query:
            opened.append(asked["variables"]["input"])
            address = f"https://{HOST}/acme/shop/pull/{len(opened)}"
            data = {"createPullRequest": {"pullRequest": {"id": "P1", "url": address}}}
        elif "pullRequests(" in query:
            data = {"repository": {"pullRequests": {"nodes": []}}}
        elif "RepositoryNetwork" in query:
            data = {"viewer": {"login": "me"}, "repo_000": REPOSITORY}
        elif "repository(" in query:
            data = {"repository": REPOSITORY}
        else:
            data = {}
        self._answer({"data": data})

    def do_GET(self):
        self._answer({"installed_version": "3.20.0"})

    def _answer(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Forge(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, home):
        self._folder = tempfile.TemporaryDirectory()  # A test's own folder is too long for a socket's path.
        super().__init__(f"{self._folder.name}/socket", Handler)
        self.pull_requests = []
        (settings := Path(home, ".config/gh/config.yml")).parent.mkdir(parents=True, exist_ok=True)
        settings.write_text(f'version: "1"\nhttp_unix_socket: {self.server_address}\n')
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()
