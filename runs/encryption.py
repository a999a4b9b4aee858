"""Encryption for the credentials that Sayso has to send on, with a key derived from the secret key."""

import base64
import json
from typing import TYPE_CHECKING, Any

from django.utils.crypto import salted_hmac

from runs.protocol.errors import Conflict

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


def seal(value: Any, *, key: str = "") -> str:
    """With a `key`, unsealing takes both it and the secret key."""
    return _fernet(key).encrypt(json.dumps(value).encode()).decode()


def unseal(sealed: str, *, key: str = "") -> Any:
    from cryptography.fernet import InvalidToken

    try:
        return json.loads(_fernet(key).decrypt(sealed))
    except InvalidToken:
        raise Conflict(
            "A stored credential was encrypted with another secret key. Restore that key, or enter it again."
        ) from None


def _fernet(key: str) -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(salted_hmac("sayso.sealing", key, algorithm="sha256").digest()))
