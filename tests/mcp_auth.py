"""An OAuth server for the test MCP server, which signs anyone in at once. MCP_SIGN_IN turns it on."""

import os
import secrets
import sys
import time

from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken


class Provider:
    def __init__(self):
        self.kept = {}

    async def get_client(self, client_id):
        return self.kept.get(client_id)

    async def register_client(self, client):
        self.kept[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        shared = params.model_dump(exclude={"state", "scopes"})
        self.kept[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **shared
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.kept.get(code)

    load_refresh_token = load_authorization_code

    async def load_access_token(self, token):
        return self.kept.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.kept[access] = AccessToken(
            token=access, client_id=client.client_id, scopes=[], resource=f"http://127.0.0.1:{sys.argv[2]}/mcp"
        )
        self.kept[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


def options():
    if not os.environ.get("MCP_SIGN_IN"):
        return {}
    root = f"http://127.0.0.1:{sys.argv[2]}"
    registration = ClientRegistrationOptions(enabled=True)
    auth = AuthSettings(issuer_url=root, resource_server_url=f"{root}/mcp", client_registration_options=registration)
    return {"auth_server_provider": Provider(), "auth": auth}
