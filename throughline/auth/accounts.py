"""Member accounts. Creating, listing, changing and removing them requires an admin."""

from dataclasses import dataclass
from datetime import datetime

from throughline.auth.passwords import hash_password
from throughline.auth.validation import validate_name
from throughline.db.caller import LOCAL_OWNER
from throughline.db.ids import compute_public_id
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, NotFoundError, validate_choice

LEVELS = ("viewer", "editor", "admin")

_ACCOUNTS = """
    SELECT o.name, a.level, ARRAY(SELECT team_id FROM memberships WHERE member_id = a.id ORDER BY 1) AS teams,
           a.created_at
    FROM accounts a JOIN owners o USING (id) WHERE a.id = coalesce(%s, a.id) ORDER BY o.name
"""


@dataclass(frozen=True)
class Account:
    """A member's account, with the names of their teams."""

    name: str
    level: str
    teams: list[str]
    created_at: datetime


def has_accounts(db: UnscopedSession) -> bool:
    """Return whether any account exists."""
    return bool(db.fetch_value("SELECT EXISTS (SELECT FROM accounts)"))


def get_member_id(db: Session, name: str) -> str:
    """Return the owner ID of the account `name`, for use in a `Caller`."""
    name = validate_name(name, "member")
    with db.bypass_scope():
        if owner := db.fetch_value("SELECT id FROM accounts JOIN owners USING (id) WHERE name = %s", [name]):
            return str(owner)
    raise NotFoundError(f"No account named {name}. `throughline accounts` lists them.")


def list_accounts(db: Session) -> list[Account]:
    """Return all accounts, ordered by name."""
    with db.bypass_scope_as_admin():
        return db.fetch_rows(Account, _ACCOUNTS, [None])


def add_account(db: Session, name: str, password: str, level: str | None = None, *, heir_of: str = "") -> Account:
    """Create an account. `level` defaults to admin for the first account and editor for later ones.

    With `heir_of`, the account takes over the data of an owner with no account: `local`, or a removed member.
    """
    with db.bypass_scope_as_admin() as unscoped_db:
        name, password_hash = validate_name(name, "member"), hash_password(password)
        db.acquire_lock("accounts")
        owner = _find_owner_without_account(db, heir_of) if heir_of else name
        name_taken_query = "SELECT true FROM owners WHERE %s IN (id, name) AND id IS DISTINCT FROM %s"
        if db.fetch_value(name_taken_query, [name, owner if heir_of else None]):
            raise ConflictError(f"The name {name} is a member's, or a former member's. Choose another.")
        level = level or ("editor" if has_accounts(unscoped_db) and owner != LOCAL_OWNER else "admin")
        db.execute("INSERT INTO owners VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET name = %s", [owner, name, name])
        db.execute("INSERT INTO accounts VALUES (%s, %s, %s)", [owner, _validate_level(owner, level), password_hash])
        return db.fetch_rows(Account, _ACCOUNTS, [owner])[0]


def change_account(db: Session, name: str, *, level: str | None = None, password: str | None = None) -> Account:
    """Set an account's `level` or `password`. A new password also resets its sign-in throttle."""
    with db.bypass_scope_as_admin() as unscoped_db:
        owner = get_member_id(db, name)
        if level is not None:
            db.acquire_lock("accounts")
            db.execute("UPDATE accounts SET level = %s WHERE id = %s", [_validate_level(owner, level), owner])
        if password is not None:
            store_password(unscoped_db, owner, password)
            db.execute(
                "DELETE FROM sign_in_attempts WHERE name = %s", [get_login_attempt_key(validate_name(name, "member"))]
            )
        return db.fetch_rows(Account, _ACCOUNTS, [owner])[0]


def remove_account(db: Session, name: str) -> Account:
    """Delete an account and its tokens. Its memories and conversations stay, with unchanged visibility."""
    with db.bypass_scope_as_admin():
        db.acquire_lock("accounts")
        owner = get_member_id(db, name)
        account = db.fetch_rows(Account, _ACCOUNTS, [owner])[0]
        db.execute("DELETE FROM accounts WHERE id = %s", [owner])
        return account


def store_password(db: UnscopedSession, owner: str, password: str) -> None:
    """Store the hash of `password` and revoke the member's browser tokens."""
    db.execute("UPDATE accounts SET password_hash = %s WHERE id = %s", [hash_password(password), owner])
    db.execute("DELETE FROM tokens WHERE owner_id = %s AND kind = 'browser'", [owner])


def get_login_attempt_key(name: str) -> str:
    """Return the key under which failed sign-ins for `name` are counted."""
    return compute_public_id("name", name)


def _find_owner_without_account(db: Session, name: str) -> str:
    query = "SELECT id FROM owners WHERE %s IN (id, name) AND id NOT IN (SELECT id FROM accounts)"
    if owner := db.fetch_value(query, [validate_name(name, "member")]):
        return str(owner)
    raise NotFoundError("Only the history of `local`, or of a removed member, can be taken over, and only once.")


def _validate_level(owner: str, level: str) -> str:
    if validate_choice(level, LEVELS, "level") != "admin" and owner == LOCAL_OWNER:
        raise ConflictError("The account that holds this machine's own history must be an admin.")
    return level
