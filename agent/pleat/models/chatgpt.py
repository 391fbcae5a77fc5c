"""Sign in with ChatGPT, by OpenAI's flow for open-source agents: PKCE, with a client that is registered as Pleat."""

import asyncio
import base64
import hashlib
import secrets
import time
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

from pleat.config.proxies import build_http_options
from pleat.errors import PleatError
from pleat.models.errors import ModelError, Transient
from pleat.models.sign_in import browser, credentials
from pleat_tools.support.text import one_line

ISSUER = "https://auth.openai.com"
RESOURCE = "https://api.openai.com/v1"
PORT = 1455
EARLY = 180  # seconds before its expiry at which a token is refreshed

_NAME = "chatgpt"
_NEW_CLIENT = "dynamic_agent_client"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"


async def sign_in(tell: Callable[[str], None], takes_a_paste: bool = False) -> str:
    """Sign in through the browser, and return the account's address."""
    stored = credentials.read(_NAME)
    host = stored.get("host") or uuid.uuid4().urn
    credentials.update(_NAME, host=host)
    verifier, nonce = secrets.token_urlsafe(48), secrets.token_urlsafe()
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    shared = {"redirect_uri": f"http://127.0.0.1:{PORT}/auth/callback", "resource": RESOURCE}
    query = {
        "client_id": stored.get("client") or _NEW_CLIENT,
        "ext_agent_host_id": host,
        **({} if stored.get("client") else {"agent_name_hint": "Pleat"}),
        "response_type": "code",
        "scope": f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}",
        "state": secrets.token_urlsafe(),
        "nonce": nonce,
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
        **shared,
    }
    answer = await browser.visit(f"{ISSUER}/api/accounts/authorize?{urlencode(query)}", PORT, tell, takes_a_paste)
    if not (client := answer.get("client_id") or stored.get("client")):
        raise PleatError("The sign-in failed: OpenAI registered no client.")

    def finish() -> str:
        granted = _grant(
            grant_type="authorization_code", client_id=client, code=answer["code"], code_verifier=verifier, **shared
        )
        account = _verified_account(granted.get("id_token", ""), client, nonce)
        _save(granted, client)
        return account

    return await asyncio.to_thread(finish)


def sign_out() -> bool:
    """Forget the sign-in, and return whether OpenAI has revoked it too."""
    stored = credentials.read(_NAME)
    credentials.update(_NAME, access=None, refresh=None, client=None)
    try:
        if token := stored.get("refresh"):
            form = {"token": token, "token_type_hint": "refresh_token", "client_id": stored["client"]}
            _fetch("POST", f"{ISSUER}/api/accounts/oauth/revoke", form)
    except ModelError:
        return False
    return True


def models() -> list[dict[str, Any]] | None:
    """Return the plan's models, each with an `id`, or None if OpenAI does not say."""
    try:
        listed = _fetch("GET", f"{RESOURCE}/models", token=access_token()).get("models", ())
    except ModelError:
        return None
    return [{"id": each["slug"]} for each in listed if each.get("visibility", "list") == "list" and "slug" in each]


def access_token() -> str:
    """Return a token that is still good. The lock keeps two sessions from spending one refresh token."""
    with credentials.locked():
        stored = credentials.read(_NAME)
        if not stored.get("refresh"):
            raise ModelError("You are not signed in to ChatGPT. Run `pleat login`.")
        if time.time() > stored["expires"] - EARLY:
            fresh = _grant(
                grant_type="refresh_token",
                client_id=stored["client"],
                refresh_token=stored["refresh"],
                resource=RESOURCE,
            )
            _save({"refresh_token": stored["refresh"], "scope": _PLAN_SCOPE} | fresh, stored["client"])
        return str(credentials.read(_NAME)["access"])


def _save(granted: dict[str, Any], client: str) -> None:
    if _PLAN_SCOPE not in granted.get("scope", "").split() or not granted.get("refresh_token"):
        raise ModelError("That account has not let Pleat use its ChatGPT plan. Run `pleat login` again.")
    expires = time.time() + granted.get("expires_in", 3600)
    credentials.update(
        _NAME, client=client, access=granted["access_token"], refresh=granted["refresh_token"], expires=expires
    )


def _grant(**form: str) -> dict[str, Any]:
    return _fetch("POST", f"{ISSUER}/api/accounts/oauth/token", form)


def _verified_account(id_token: str, client: str, nonce: str) -> str:
    import jwt

    keys = _fetch("GET", _fetch("GET", f"{ISSUER}/.well-known/openid-configuration")["jwks_uri"])
    try:
        key = jwt.PyJWKSet.from_dict(keys)[jwt.get_unverified_header(id_token)["kid"]]
        claims = jwt.decode(id_token, key, ["RS256"], audience=client, issuer=ISSUER, leeway=60)
    except (jwt.PyJWTError, KeyError) as error:
        raise PleatError(f"The sign-in failed: its ID token is not valid ({error}).") from error
    if claims.get("nonce") != nonce:
        raise PleatError("The sign-in failed: its ID token belongs to another attempt.")
    return str(claims.get("email") or claims["sub"])


def _fetch(method: str, address: str, form: dict[str, str] | None = None, token: str = "") -> dict[str, Any]:
    import httpx2

    try:
        with httpx2.Client(timeout=30, **build_http_options(address, is_async=False)) as client:
            response = client.request(
                method, address, data=form, headers={"Authorization": f"Bearer {token}"} if token else {}
            )
        if response.is_client_error and response.status_code != 429:
            raise ModelError(f"OpenAI refused the sign-in: {one_line(response.text, 160)} Run `pleat login` again.")
        return dict(response.json()) if response.raise_for_status().content else {}
    except (httpx2.HTTPError, ValueError) as error:
        raise Transient(f"Cannot reach {urlsplit(address).netloc} to sign in: {error}") from error
