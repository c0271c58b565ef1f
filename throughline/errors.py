"""Errors that a user can act on. Each message names the cause and the next step."""


class ThroughlineError(Exception):
    """The base class of errors that every interface shows without a traceback."""


class InvalidInputError(ThroughlineError):
    """The input is invalid, regardless of what is stored."""


class TooLargeError(InvalidInputError):
    """The input exceeds a documented size limit."""


class NotFoundError(ThroughlineError):
    """Nothing in the caller's scope has that name or id."""


class ConflictError(ThroughlineError):
    """The request conflicts with the current state."""


class ForbiddenError(ConflictError):
    """The caller can see the resource, but lacks permission for the operation."""


class UnauthenticatedError(ConflictError):
    """The caller has no valid credentials."""


class ThrottledError(ConflictError):
    """There were too many attempts, and the caller must wait."""


class UnavailableError(ThroughlineError):
    """The database, a model or the service cannot be reached."""


class DeadlockError(UnavailableError):
    """Postgres rolled the transaction back to resolve a deadlock, so it is safe to repeat."""


class TransientDatabaseError(UnavailableError):
    """The database may be restarting, so a read can be repeated for up to `retry_timeout_seconds`."""

    def __init__(self, message: str, retry_timeout_seconds: float = 30) -> None:
        super().__init__(message)
        self.retry_timeout_seconds = retry_timeout_seconds


def validate_choice(value: str, choices: tuple[str, ...], noun: str) -> str:
    """Return `value` if it is in `choices`, else raise `InvalidInputError`."""
    if value not in choices:
        raise InvalidInputError(f"{value[:80]!r} is not a {noun}. Use one of: {', '.join(choices)}.")
    return value
