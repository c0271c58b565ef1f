"""Maps the errors of a read to problem codes."""

import errno
import sqlite3

from throughline_adapters.contract import ProblemCode
from throughline_adapters.decoding import DocumentTooLargeError


def classify_error(error: Exception, default: ProblemCode = "unreadable") -> ProblemCode:
    """Return the problem code for `error`, or `default` if it has no specific one."""
    match error:
        case PermissionError():
            return "permission_denied"
        case DocumentTooLargeError() | OSError(errno=errno.EFBIG):
            return "too_large"
        case sqlite3.Error(sqlite_errorname=name) if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            return "locked"
    return default
