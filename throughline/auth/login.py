"""Password sign-in, throttled by account name and by client address."""

from datetime import timedelta

from throughline.auth.accounts import get_login_attempt_key, store_password
from throughline.auth.passwords import verify_password
from throughline.auth.tokens import IssuedToken, issue_token
from throughline.db.caller import Caller, create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.workspace import Workspace
from throughline.errors import ForbiddenError, ThrottledError, UnauthenticatedError
from throughline.privacy.sanitize import sanitize_unicode

WINDOW_MINUTES = 15
# The limit per address is higher because many users can share an office or proxy address.
_MAX_ATTEMPTS_PER_NAME, _MAX_ATTEMPTS_PER_ADDRESS = 5, 50
_SIGN_IN_CALLER = create_system_caller("sign-in")


def sign_in(workspace: Workspace, name: str, password: str, address: str, kind: str, token_name: str) -> IssuedToken:
    """Verify `name` and `password`, and issue a token of `kind`."""
    name = sanitize_unicode(name).strip().lower()
    owner = _authenticate_owner(workspace, name, password, address)
    if not owner:
        raise UnauthenticatedError("The name or the password is wrong. An admin can set a new password.")
    with workspace.transaction(Caller(f"sign-in:{name}", owner)) as db:
        return issue_token(db, kind, token_name)


def change_password(
    workspace: Workspace, caller: Caller, current_password: str, new_password: str, address: str
) -> None:
    """Change the caller's password.

    `current_password` is required so that a stolen token cannot take over the account.
    """
    with workspace.transaction(caller) as db:
        name = db.fetch_value("SELECT name FROM owners WHERE id = current_owner()")
    if caller.agent or _authenticate_owner(workspace, name, current_password, address) != caller.owner:
        raise ForbiddenError("The current password is wrong. An admin can set a new one.")
    with workspace.transaction(caller) as db, db.bypass_scope() as unscoped_db:
        store_password(unscoped_db, caller.owner, new_password)


def _authenticate_owner(workspace: Workspace, name: str, password: str, address: str) -> str | None:
    """Return the owner ID if `password` is correct, else None. Raise ThrottledError after too many failures."""
    attempt = {"name": get_login_attempt_key(name), "address": compute_public_id("address", address)}
    # Record the attempt before verifying it, so that concurrent attempts are counted too.
    with workspace.transaction(_SIGN_IN_CALLER) as db:
        db.acquire_lock("sign-in")
        db.execute("DELETE FROM sign_in_attempts WHERE at < now() - %s", [timedelta(minutes=WINDOW_MINUTES)])
        [counts] = db.fetch_named(
            "SELECT count(*) FILTER (WHERE name = %(name)s) AS by_name,"
            " count(*) FILTER (WHERE address = %(address)s) AS by_address FROM sign_in_attempts",
            attempt,
        )
        if counts.by_name >= _MAX_ATTEMPTS_PER_NAME or counts.by_address >= _MAX_ATTEMPTS_PER_ADDRESS:
            raise ThrottledError(f"There were too many wrong passwords. Try again in {WINDOW_MINUTES} minutes.")
        db.execute("INSERT INTO sign_in_attempts VALUES (%(name)s, %(address)s)", attempt)
        query = "SELECT id, password_hash FROM accounts JOIN owners USING (id) WHERE name = %s"
        owners = db.fetch_named(query, [name])
    if not verify_password(password, owners[0].password_hash if owners else None):
        return None
    with workspace.transaction(_SIGN_IN_CALLER) as db:
        db.execute("DELETE FROM sign_in_attempts WHERE name = %(name)s", attempt)
    return owners[0].id if owners else None
