"""OAuth for an MCP server, through the SDK. This module is imported only once a server needs it."""

import time
from collections.abc import Callable
from urllib.parse import parse_qsl, urlencode

from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from pleat.config.schema import McpServer
from pleat.errors import PleatError
from pleat.models.sign_in import browser, credentials


class _Store:
    def __init__(
        self, name: str, port: int, client: OAuthClientInformationFull | None, on_secret: Callable[[str], None]
    ) -> None:
        """Keep a server's tokens under `name`. A `client` is one that the user has registered beforehand."""
        self._client = client
        self._name = name
        self._port = port
        self._on_secret = on_secret

    async def get_tokens(self) -> OAuthToken | None:
        stored = credentials.read(self._name).get("tokens")
        return self._mark_as_secret(OAuthToken.model_validate(stored)) if stored else None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        expires = time.time() + tokens.expires_in if tokens.expires_in else None
        credentials.update(self._name, tokens=self._mark_as_secret(tokens).model_dump(mode="json"), expires=expires)

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        stored = credentials.read(self._name).get("client")
        return self._client or (OAuthClientInformationFull.model_validate(stored) if stored else None)

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        credentials.update(self._name, client=client_info.model_dump(mode="json"), port=self._port)

    def _mark_as_secret(self, tokens: OAuthToken) -> OAuthToken:
        """Report the tokens as secrets to mask, and return them."""
        for secret in filter(None, (tokens.access_token, tokens.refresh_token)):
            self._on_secret(secret)
        return tokens


def build_provider(
    server: str, settings: McpServer, tell: Callable[[str], None] | None, on_secret: Callable[[str], None]
) -> OAuthClientProvider:
    """Return the OAuth provider for a server, which uses and refreshes stored tokens.

    A browser opens only if there is a way to `tell` the user.
    """
    url, oauth = settings.url, settings.oauth
    name = f"mcp {url}"
    stored = credentials.read(name)
    # The server knows this client by the port that it registered with.
    port = oauth.callback_port or stored.get("port") or browser.free_port()
    query: dict[str, str] = {}

    async def redirect(address: str) -> None:
        if not tell:
            raise PleatError(f"it needs you to sign in: /mcp login {server}")
        query.update(await browser.visit(_set_scopes(address, oauth.scopes), port, tell))

    async def callback() -> AuthorizationCodeResult:
        return AuthorizationCodeResult(code=query["code"], state=query.get("state"), iss=query.get("iss"))

    metadata = {
        "client_name": "Pleat",
        "redirect_uris": [f"http://{'localhost' if oauth.client_id else '127.0.0.1'}:{port}/callback"],
        "token_endpoint_auth_method": "none",
    }
    client = None
    if oauth.client_id:
        client = OAuthClientInformationFull.model_validate(metadata | {"client_id": oauth.client_id})
    made = OAuthClientProvider(
        url, OAuthClientMetadata.model_validate(metadata), _Store(name, port, client, on_secret), redirect, callback
    )
    made.context.token_expiry_time = stored.get("expires")  # The SDK would take a stored token for a fresh one.
    return made


def _set_scopes(address: str, scopes: str) -> str:
    """Return a sign-in address that asks for only these scopes, if any are given. The SDK would ask for all."""
    start, _, query = address.partition("?")
    return f"{start}?{urlencode(dict(parse_qsl(query)) | {'scope': scopes})}" if scopes else address
