"""The exchange with the provider. Authlib checks the state, the nonce, the signature, issuer and audience."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client.errors import InvalidIDTokenError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.db import connection
from django.http import HttpRequest
from django.urls import reverse

from agentsite.sign_on.claims import Person, check_groups_are_whole, find_claim, read_person
from runs.protocol.errors import Forbidden, Refused

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
ATTEMPT_SECONDS = 15 * 60


class ProviderDown(Refused):
    status = 502
    code = "provider_down"


@dataclass(frozen=True)
class Attempt:
    """What this browser set out to do. It is kept in the session, beside the attempt's state and nonce."""

    next_url: str
    link_user_id: int | None = None


def callback_url(request: HttpRequest) -> str:
    path = reverse("oidc_callback")
    return settings.SAYSO_URL + path if settings.SAYSO_URL_IS_SET else request.build_absolute_uri(path)


def begin(request: HttpRequest, attempt: Attempt) -> str:
    """The provider's address to send the browser to."""
    client, redirect_uri = _client(), callback_url(request)
    # For a link, whoever is at the keyboard must prove who they are at the provider too.
    options = {"prompt": "login"} if attempt.link_user_id else {}
    with _explaining_failures():
        started = client.create_authorization_url(redirect_uri, **options)
    until = time.time() + ATTEMPT_SECONDS
    client.save_authorize_data(
        request, redirect_uri=redirect_uri, attempt=asdict(attempt), until=until, **started
    )
    return str(started["url"])


def find_attempt(request: HttpRequest) -> Attempt:
    """Call it before `finish`, which would repeat an error's text from a link that anyone can make."""
    stored = _client().framework.get_state_data(request.session, request.GET.get("state"))
    if not stored or stored["until"] < time.time():
        raise Refused(
            "This sign-in was used already, took too long, or began in another browser or at another "
            "address of Sayso.",
            code="unknown_state",
        )
    return Attempt(**stored["attempt"])


def finish(request: HttpRequest) -> Person:
    client, groups_claim = _client(), settings.SAYSO_OIDC_GROUPS_CLAIM
    if error := request.GET.get("error"):
        client.framework.clear_state_data(request.session, request.GET["state"])
        said = request.GET.get("error_description") or error
        raise Forbidden(f"The provider did not sign you in. It said: {said[:300]}", code="provider_refused")
    with _explaining_failures():
        token = client.authorize_access_token(request)
        if "id_token" not in token:  # Then `userinfo`, if there is one, was not checked.
            raise Forbidden("The provider sent no ID token.", code="bad_id_token")
        claims = dict(token["userinfo"])
        if find_claim(claims, groups_claim) is None:
            check_groups_are_whole(claims, groups_claim)
            if "userinfo_endpoint" in client.server_metadata:  # Some providers give groups only there.
                claims = dict(client.userinfo(token=token)) | claims
    return read_person(claims, groups_claim)


def _client() -> Any:
    """A new one each time, so that discovery notices a dead provider before a browser is sent there."""
    return OAuth().register(
        "provider",
        client_id=settings.SAYSO_OIDC_CLIENT_ID,
        client_secret=settings.SAYSO_OIDC_CLIENT_SECRET,
        server_metadata_url=f"{settings.SAYSO_OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.SAYSO_OIDC_SCOPES])),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
    )


@contextmanager
def _explaining_failures() -> Iterator[None]:
    if not connection.in_atomic_block:
        connection.close()  # A slow provider must not use up the pool.
    try:
        yield
    except Refused:
        raise
    except requests.RequestException as error:
        logger.warning("The sign-on provider did not answer: %s", error)
        raise ProviderDown("The sign-on provider is not answering. Try again in a moment.") from None
    except InvalidIDTokenError as error:
        raise Forbidden(
            f"The provider's ID token is not valid here ({error}).", code="bad_id_token"
        ) from None
    except AuthlibBaseError as error:
        logger.warning("Single sign-on failed: %s", error)
        cause = f"Sayso and the provider did not agree ({str(error)[:300]})."
        raise Forbidden(cause, code="exchange_failed") from None
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        # Authlib raises these for a document of the wrong shape.
        logger.exception("The sign-on provider's reply could not be read")
        cause = "The sign-on provider's reply could not be read. The server's log has the cause."
        raise ProviderDown(cause, code="bad_reply") from None
