"""The local token and the one-time link. The CLI imports this module, so it must not import FastAPI.

A browser sends a cookie to every port of its host. Cookies are therefore set on a private host name: an unguessable
subdomain of localhost, which browsers resolve to loopback and no other local server is visited under.
"""

import hashlib
import hmac
import re
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from throughline.paths import create_private_directory
from throughline.privacy.tokens import generate_token

ENTER_PATH = "/enter"
SIGN_IN_PATH = "/sign-in"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
PRIVATE_HOST_PATTERN = re.compile(r"throughline-[0-9a-f]{24}\.localhost")
_LINK_LIFETIME_SECONDS = 600


def get_local_token(home: Path) -> str:
    """Return the local token, creating its owner-only file on first use.

    Deleting the file revokes the token and every browser cookie.
    """
    path = home / "token"
    if not path.exists():
        # Hard-link the complete file, so that concurrent processes agree on one token.
        with (
            tempfile.NamedTemporaryFile("w", dir=create_private_directory(home)) as temporary_file,
            suppress(FileExistsError),
        ):
            temporary_file.write(generate_token())
            temporary_file.flush()
            path.hardlink_to(temporary_file.name)
    return path.read_text().strip()


def derive_secret(secret: str, purpose: str) -> str:
    """Return 64 hexadecimal digits that reveal neither `secret` nor the value for another `purpose`."""
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def derive_private_host(secret: str) -> str:
    """Return a host name that matches PRIVATE_HOST_PATTERN and cannot be computed without `secret`."""
    return f"throughline-{derive_secret(secret, 'host')[:24]}.localhost"


def parse_host_name(authority: str) -> str:
    """Return a Host header's value in lower case, without its port."""
    name, colon, port = authority.lower().rpartition(":")
    return name if colon and port.isdecimal() else authority.lower()


def create_one_time_link(home: Path, base_url: str, target: str = "/") -> str:
    """Return a link that signs one browser in as the local owner and opens `target`. It lasts for ten minutes.

    If `base_url` is not on loopback, no private host name reaches it, and the link is to the sign-in page.
    """
    url = urlsplit(base_url)
    if parse_host_name(url.netloc) not in LOOPBACK_HOSTS:
        return f"{base_url}{SIGN_IN_PATH}"
    code = secrets.token_urlsafe(32)
    create_private_directory(home)
    create_private_directory(home / "links")
    _get_link_path(home, code).touch(mode=0o600)
    query = f"code={code}" if target == "/" else f"next={target}&code={code}"
    return f"{url.scheme}://{derive_private_host(get_local_token(home))}:{url.port}{ENTER_PATH}?{query}"


def redeem_link(home: Path, code: str) -> bool:
    """Consume the one-time link `code` and return whether it was valid. Expired links are deleted first."""
    for link in (home / "links").glob("*"):
        with suppress(FileNotFoundError):
            if link.stat().st_mtime < time.time() - _LINK_LIFETIME_SECONDS:
                link.unlink()
    try:
        _get_link_path(home, code).unlink()
    except FileNotFoundError:
        return False
    return True


def _get_link_path(home: Path, code: str) -> Path:
    return home / "links" / hashlib.sha256(code.encode(errors="replace")).hexdigest()
