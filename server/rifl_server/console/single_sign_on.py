"""Signing in through an OpenID Connect provider: the code flow with PKCE, by Authlib."""

import logging
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

from rifl.console import guards, rate_limit
from rifl.errors import RefusedError
from rifl.wire.api import UserRole
from rifl_server.console import sessions
from rifl_server.console.pages import ROOT
from rifl_server.service import access
from rifl_server.settings import ServerSettings

log = logging.getLogger(__name__)

PATH = "/single-sign-on"
ATTEMPT_SECONDS = 600


def install(console: FastAPI, settings: ServerSettings) -> None:
    state, issuer = console.state, str(settings.oidc_issuer)
    provider = OAuth().register(
        "provider",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value(),
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": settings.oidc_scopes,
            "code_challenge_method": "S256",
            "verify": ssl.create_default_context(cafile=settings.oidc_authority),
        },
    )
    # An attempt's state is in a signed cookie, so that any replica can finish it.
    console.add_middleware(
        SessionMiddleware,
        secret_key=state.database.vault.key("single sign-on"),
        session_cookie="__Host-rifl-attempt",
        max_age=ATTEMPT_SECONDS,
        https_only=True,
    )

    @console.get(PATH)
    async def leave(request: Request, then: str = "/") -> Response:
        request.session.clear()
        request.session["then"] = guards.own_page(then)
        with _explained():
            response: Response = await provider.authorize_redirect(request, f"{state.url}{ROOT}{PATH}/back")
        return response

    @console.get(f"{PATH}/back")
    async def come_back(request: Request) -> Response:
        state.failures.check(rate_limit.address(request.scope))
        with _explained():
            token = await provider.authorize_access_token(request)
            claims = dict(token["userinfo"])  # those of the verified ID token
            if None in (_claim(claims, settings.oidc_name_claim), _claim(claims, settings.oidc_role_claim)):
                claims = {**await provider.userinfo(token=token), **claims}
        secret = await run_in_threadpool(access.sign_in_vouched, state.database, *person(claims, settings))
        then = request.session.pop("then", "/")
        return await run_in_threadpool(sessions.enter, request, state.database, secret, then)


def person(claims: Mapping[str, Any], settings: ServerSettings) -> tuple[str, UserRole]:
    """Their name, and the highest role that their claims give."""
    name, values = _claim(claims, settings.oidc_name_claim), _claim(claims, settings.oidc_role_claim)
    # Studies belong to a name, so one that anybody could have typed must not count.
    unverified = settings.oidc_name_claim == "email" and claims.get("email_verified") in (False, "false")
    if not isinstance(name, str) or unverified:
        raise RefusedError(
            f"The provider gave no verified {settings.oidc_name_claim}. Ask the operator.", 403
        )
    held = values if isinstance(values, list) else [values]
    roles = [role for value, role in settings.oidc_roles.items() if value in held]
    if not roles:
        raise RefusedError(f"{name} has no role here. Ask the operator which group to join.", 403)
    return name, max(roles, key=get_args(UserRole).index)


def _claim(claims: Any, name: str) -> Any:
    """Dots lead into a nested claim, as in `realm_access.roles`, unless they are part of its name."""
    if not isinstance(claims, Mapping):
        return None
    outer, _, inner = name.partition(".")
    return claims[name] if name in claims else _claim(claims.get(outer), inner)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, KeyError) as error:
        log.warning("Single sign-on was refused: %r", error)
        raise RefusedError("The sign-in was refused or took too long. Try again.", 401) from None
    except (httpx2.HTTPError, ValueError) as error:
        log.warning("The identity provider failed: %r", error)
        raise RefusedError("The identity provider did not answer. Try again, or use a token.", 502) from None
