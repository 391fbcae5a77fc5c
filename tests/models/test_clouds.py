"""Azure, Bedrock, Vertex and the ChatGPT sign-in, through their real clients, on loopback mocks."""

import asyncio
import base64
import hashlib
import json
import os
import socket
import struct
import threading
import urllib.request
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from helpers import KEY, until
from pleat.models import catalogue, chatgpt
from pleat.models.sign_in import browser, credentials


def root_of(server):
    return server.url.removesuffix("/v1")


def as_messages(server, wrap=lambda chunks: (200, chunks)):
    return lambda body, headers: wrap(server.answer("/v1/messages", {"model": "claude", **body}, headers)[1])


async def test_a_query_in_the_address_stays_a_query(project, server):
    await project.set(llm={"base_url": f"{server.url}?api-version=2026-01-01"}).run()
    assert server.paths == ["/v1/chat/completions?api-version=2026-01-01"]


async def test_azure(project, server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", root_of(server))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    project.settings["llm"] = {"provider": "azure", "model": "my-deployment"}
    await project.set().run(*project.reads(1))
    assert server.paths[0] == "/openai/v1/responses?api-version=v1"
    assert server.last.headers["api-key"] == KEY


@pytest.mark.parametrize(
    ("pasted", "path"),
    [
        ("/openai/v1/responses", "/openai/v1/responses?api-version=v1"),
        ("/api/projects/shop", "/api/projects/shop/openai/v1/responses"),
        ("/api/projects/shop/openai/v1/responses?api-version=1", "/api/projects/shop/openai/v1/responses"),
    ],
)
async def test_azures_whole_endpoint_and_a_foundry_project(project, server, pasted, path):
    await project.set(llm={"provider": "azure", "base_url": root_of(server) + pasted}).run()
    assert server.paths == [path]
    assert ("type" in server.last.body["input"][0]) == ("projects" in path)


@pytest.mark.parametrize(
    ("provider", "model", "window"),
    [("azure", "gpt-5", 272_000), ("openrouter", "openai/gpt-5", 272_000), ("openai", "gpt-4.1", 1_047_576)],
)
async def test_a_window_is_what_the_model_takes_as_input(project, server, provider, model, window):
    server.pages["/v1/models"] = {"data": [{"id": "openai/gpt-5", "context_length": 400_000}, {"id": "other"}]}
    llm = project.set(llm={"provider": provider, "model": model, "context_window": None}).config.settings.llm
    assert abs((await catalogue.info(llm)).window - window) < 50_000


async def test_vertex(project, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "shop")
    monkeypatch.setenv("CLOUD_ML_REGION", "us-east5")
    server.posted["/v1/projects/shop/locations/us-east5/publishers/anthropic/models/claude-x:streamRawPredict"] = (
        as_messages(server)
    )
    await project.set(llm={"provider": "vertex", "model": "claude-x"}).run(*project.reads(1))
    assert server.last.headers["authorization"] == f"Bearer {KEY}"
    assert "anthropic_version" in server.last.body


async def test_bedrock(project, server, monkeypatch):
    def frame(chunk):
        """One message of Amazon's binary event stream."""
        payload = json.dumps({"bytes": base64.b64encode(chunk.partition("data: ")[2].encode()).decode()}).encode()
        named = {b":event-type": b"chunk", b":message-type": b"event"}
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in named.items()
        )
        prelude = struct.pack(">II", len(payload) + len(headers) + 16, len(headers))
        body = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return body + struct.pack(">I", zlib.crc32(body))

    for name, value in {
        "REGION": "us-east-1",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": KEY,
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    kind = {"Content-Type": "application/vnd.amazon.eventstream"}
    server.posted["/model/claude-x/invoke-with-response-stream"] = as_messages(
        server, lambda chunks: (200, list(map(frame, chunks)), kind)
    )
    await project.set(llm={"provider": "bedrock", "model": "claude-x", "api_key": ""}).run(*project.reads(1))
    assert server.last.headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert len(server.requests) == 2


@pytest.fixture
def issuer(server, monkeypatch):
    key, seen = rsa.generate_private_key(65537, 2048), []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self, body, status=200, location=""):
            self.send_response(status)
            self.send_header("Location", location)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            if "authorize" in self.path:
                seen.append(asked := dict(parse_qsl(urlsplit(self.path).query)))
                self.answer({}, 302, f"{asked['redirect_uri']}?code=c&client_id=issued&state={asked['state']}")
            else:
                public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
                self.answer({"jwks_uri": f"{address}/keys", "keys": [public | {"kid": "1"}]})

        def do_POST(self):
            seen.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
            claims = {"iss": address, "aud": "issued", "nonce": seen[0]["nonce"], "sub": "1", "email": "me@example.com"}
            granted = {
                "access_token": f"access-{len(seen)}",
                "refresh_token": f"refresh-{len(seen)}",
                "scope": seen[0]["scope"],
            }
            signer = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True))
            self.answer(granted | {"expires_in": 3600, "id_token": jwt.encode(claims, signer, "RS256", {"kid": "1"})})

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        address = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {"ISSUER": address, "RESOURCE": server.url, "PORT": browser.free_port()}.items():
            monkeypatch.setattr(chatgpt, name, value)
        monkeypatch.setenv("BROWSER", "a stand-in")
        monkeypatch.setattr("webbrowser.open", urllib.request.urlopen)
        yield seen
        http.shutdown()


async def test_chatgpt_sign_in_refresh_and_sign_out(project, server, issuer):
    project.set(llm={"provider": "chatgpt", "api_key": ""})
    assert "Signed in as me@example.com" in (await project.invoke("login")).stderr
    asked, exchanged = issuer
    challenge = base64.urlsafe_b64encode(hashlib.sha256(exchanged["code_verifier"].encode()).digest()).rstrip(b"=")
    assert (asked["agent_name_hint"], asked["code_challenge"], exchanged["client_id"]) == (
        "Pleat",
        challenge.decode(),
        "issued",
    )

    await project.run(*project.reads(1))
    assert server.last.headers["authorization"] == "Bearer access-2"
    assert "max_output_tokens" not in server.last.body
    credentials.update("chatgpt", expires=0)
    await project.run()
    assert server.last.headers["authorization"] == "Bearer access-3"
    assert issuer[-1]["refresh_token"] == "refresh-2"

    server.pages["/v1/models"] = {"models": [{"slug": "a", "visibility": "list"}, {"slug": "b", "visibility": "hide"}]}
    assert chatgpt.models() == [{"id": "a"}]
    assert server.last.body["prompt_cache_key"]

    assert (await project.invoke("login", "--out")).stdout == "Signed out.\n"
    assert issuer[-1]["token"] == "refresh-3"
    assert "pleat login" in (await project.invoke("-p", "Go.")).stderr


async def test_an_address_can_be_pasted_and_a_spare_connection_holds_nothing_up(monkeypatch):
    told, port, (reading, writing) = [], browser.free_port(), os.pipe()
    with open(reading) as stdin:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr("webbrowser.open", print)
        visit = asyncio.ensure_future(
            browser.visit("https://a.example/?state=s", port, told.append, takes_a_paste=True)
        )
        await until(lambda: told)
        with socket.create_connection(("127.0.0.1", port)):
            os.write(writing, b"http://127.0.0.1/callback?state=other&code=1\n")
            await until(lambda: "not the address" in told[-1])
            os.write(writing, b"http://127.0.0.1/callback?state=s&code=2\n")
            assert (await asyncio.wait_for(visit, 10))["code"] == "2"
    os.close(writing)
