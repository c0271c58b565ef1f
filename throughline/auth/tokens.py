"""Members' machine, agent and browser tokens. Only the SHA-256 digest of each is stored."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta

from throughline.db.ids import compute_public_id
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, InvalidInputError, NotFoundError, validate_choice
from throughline.privacy.sanitize import sanitize_text, sanitize_unicode
from throughline.privacy.tokens import generate_token

KINDS = ("machine", "agent", "browser")
BROWSER_TOKEN_LIFETIME = timedelta(days=30)
_MAX_NAME_LENGTH = 100

_TOKENS = t"""
    SELECT t.id, o.name AS member, t.kind, t.name, t.created_at, t.last_used_at, t.expires_at
    FROM tokens t JOIN owners o ON o.id = t.owner_id
    WHERE coalesce(t.expires_at > now(), true) AND (t.owner_id = current_owner() OR granted_projects() IS NULL)
"""
# `last_used_at` is updated at most once an hour, so that reads rarely cause writes.
_TOKEN_OWNER = """
    WITH matched AS (
        SELECT t.id, t.owner_id, o.name, a.level, t.kind FROM tokens t
        JOIN accounts a ON a.id = t.owner_id JOIN owners o ON o.id = t.owner_id
        WHERE t.digest = %s AND coalesce(t.expires_at > now(), true)
    ), updated AS (
        UPDATE tokens SET last_used_at = now()
        WHERE id = (SELECT id FROM matched) AND coalesce(last_used_at < now() - interval '1 hour', true))
    SELECT id AS token_id, owner_id AS owner, name, level, kind FROM matched
"""


@dataclass(frozen=True)
class Token:
    """A token's metadata, without its secret."""

    id: str
    member: str
    kind: str
    name: str
    created_at: datetime
    last_used_at: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class IssuedToken(Token):
    """A newly issued token, with its secret."""

    # Returned only once, and never stored.
    token: str


@dataclass(frozen=True)
class TokenOwner:
    """The member that a token authenticates."""

    token_id: str
    owner: str
    name: str
    level: str
    kind: str


def issue_token(db: Session, kind: str, name: str) -> IssuedToken:
    """Create a token of `kind` for the session's member."""
    db.require_user("manage tokens")
    name = " ".join(sanitize_text(name).split())
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise InvalidInputError(f"Name the token in 1 to {_MAX_NAME_LENGTH} characters, such as “work laptop”.")
    secret = generate_token()
    token_id = compute_public_id("token", _hash_secret(secret).hex())
    with db.bypass_scope():
        db.execute("DELETE FROM tokens WHERE owner_id = current_owner() AND expires_at < now()")
        cursor = db.execute(
            "INSERT INTO tokens (id, owner_id, kind, name, digest, expires_at)"
            " SELECT %s, id, %s, %s, %s, now() + %s::interval FROM accounts WHERE id = current_owner()",
            [
                token_id,
                validate_choice(kind, KINDS, "kind of token"),
                name,
                _hash_secret(secret),
                BROWSER_TOKEN_LIFETIME if kind == "browser" else None,
            ],
        )
        if not cursor.rowcount:
            raise ConflictError("A token belongs to an account. `throughline accounts add NAME` makes the first.")
        return IssuedToken(**vars(db.fetch_rows(Token, t"{_TOKENS:q} AND t.id = {token_id}")[0]), token=secret)


def list_tokens(db: Session) -> list[Token]:
    """Return the member's unexpired tokens, or every member's if the caller is an admin."""
    db.require_user("manage tokens")
    with db.bypass_scope():
        return db.fetch_rows(Token, t"{_TOKENS:q} ORDER BY o.name, t.created_at DESC")


def revoke_token(db: Session, token_id: str) -> Token:
    """Delete a token and return it. Only an admin can revoke another member's."""
    db.require_user("manage tokens")
    with db.bypass_scope():
        for token in db.fetch_rows(Token, t"{_TOKENS:q} AND t.id = {sanitize_unicode(token_id)}"):
            db.execute("DELETE FROM tokens WHERE id = %s", [token.id])
            return token
    raise NotFoundError(f"No token has the id {token_id[:16]!r}. Take the whole id from the list of tokens.")


def find_token_owner(db: UnscopedSession, secret: str) -> TokenOwner | None:
    """Return the owner of the unexpired token `secret`, or None."""
    return next(iter(db.fetch_rows(TokenOwner, _TOKEN_OWNER, [_hash_secret(secret)])), None)


def _hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
