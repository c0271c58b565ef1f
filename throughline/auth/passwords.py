"""Argon2 password hashing."""

import secrets
import threading
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from throughline.errors import InvalidInputError
from throughline.privacy.sanitize import sanitize_unicode

_MIN_PASSWORD_LENGTH, _MAX_PASSWORD_LENGTH = 10, 1000
_HASHER = PasswordHasher()
# Each hash uses 64 MB of memory, so concurrency is limited.
_HASH_SEMAPHORE = threading.Semaphore(2)


def hash_password(password: str) -> str:
    """Return the Argon2 hash of `password`. Raise InvalidInputError if its length is out of range."""
    password = sanitize_unicode(password)
    if not _MIN_PASSWORD_LENGTH <= len(password) <= _MAX_PASSWORD_LENGTH:
        raise InvalidInputError(f"A password must have {_MIN_PASSWORD_LENGTH} to {_MAX_PASSWORD_LENGTH:,} characters.")
    with _HASH_SEMAPHORE:
        return _HASHER.hash(password)


def verify_password(password: str, stored_hash: str | None) -> bool:
    """Return whether `password` matches `stored_hash`.

    If `stored_hash` is None a dummy hash is verified, so that timing does not reveal which accounts exist.
    """
    stored_hash = stored_hash or _get_dummy_hash()
    try:
        with _HASH_SEMAPHORE:
            return _HASHER.verify(stored_hash, sanitize_unicode(password))
    except VerificationError:
        return False


@cache
def _get_dummy_hash() -> str:
    return hash_password(secrets.token_urlsafe())
