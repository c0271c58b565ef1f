"""The server connection settings in `server.json`. The file is owner-only because it contains the token."""

import ipaddress
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from throughline.errors import ConflictError, InvalidInputError
from throughline.paths import create_private_directory


class ServerConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of `server.json`."""

    url: str
    token: str
    member: str = ""
    # IDs of the selected projects. None selects all projects, including future ones.
    projects: tuple[str, ...] | None = ()
    # Whether the service pushes by itself, and whether hooks and MCP read from the server.
    keep_pushing: bool = True
    read: bool = True
    # Whether the user allowed plain HTTP to a non-loopback host.
    insecure: bool = False
    # Set if `connect` created the token, so that `disconnect` may revoke it.
    token_id: str | None = None

    def includes_project(self, project_id: str) -> bool:
        """Return whether `project_id` is selected for pushing."""
        return self.projects is None or project_id in self.projects

    def sends_more_than(self, other: ServerConfig) -> bool:
        """Return whether this configuration selects any project that `other` does not."""
        if other.projects is None:
            return False
        return self.projects is None or not set(self.projects) <= set(other.projects)


def get_server_config_path(home: Path) -> Path:
    """Return the path of the connection settings file."""
    return home / "server.json"


def get_outage_marker_path(home: Path) -> Path:
    """Return the path of the marker file whose mtime records the last failed agent request to the server."""
    return home / "server.absent"


def load_server_config(home: Path) -> ServerConfig | None:
    """Return the saved configuration, or None if this machine is not connected."""
    try:
        return msgspec.json.decode(get_server_config_path(home).read_bytes(), type=ServerConfig)
    except FileNotFoundError:
        return None
    except ValueError:
        raise InvalidInputError(
            f"{get_server_config_path(home)} is not a valid configuration file."
            f" Delete it, and run `throughline connect URL` again."
        ) from None


def require_server_config(home: Path) -> ServerConfig:
    """Return the saved configuration. Raise ConflictError if this machine is not connected."""
    if config := load_server_config(home):
        return config
    raise ConflictError("This machine is not connected to a server. `throughline connect URL` connects it.")


def create_server_config(home: Path, url: str, *, insecure: bool) -> ServerConfig:
    """Create a configuration for `url` with no token. Saved settings are retained only if their URL is the same."""
    url, previous_config = validate_server_url(url, insecure=insecure), load_server_config(home)
    config = previous_config if previous_config and previous_config.url == url else ServerConfig(url, "")
    return msgspec.structs.replace(config, token="", token_id=None, insecure=insecure)


def save_server_config(home: Path, config: ServerConfig) -> None:
    """Write `config` atomically, with owner-only permissions."""
    with tempfile.NamedTemporaryFile(dir=create_private_directory(home), delete=False) as temporary_file:
        temporary_file.write(msgspec.json.format(msgspec.json.encode(config)))
    Path(temporary_file.name).replace(get_server_config_path(home))


def validate_server_url(url: str, *, insecure: bool) -> str:
    """Normalize `url` and verify that a token may be sent to it. The default scheme is HTTPS, or HTTP for loopback."""
    url = url.strip()
    if "://" not in url:
        url = f"{'http' if is_loopback(f'//{url}') else 'https'}://{url}"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or set(url) & set("@?# \\"):
        # The message omits `url`, which may contain a password.
        raise InvalidInputError(
            "Write the server's address as https://HOST or https://HOST:PORT, with no name or password."
        )
    if parts.scheme == "http" and not is_loopback(url) and not insecure:
        raise ConflictError(
            f"Over http://, anyone between here and {parts.hostname} could read your token and your history. Use"
            " https:// or an SSH tunnel; on a network that is encrypted already, such as a VPN, add --insecure."
        )
    return parts.geturl().rstrip("/")


def is_loopback(url: str) -> bool:
    """Return whether the host of `url` is `localhost` or a loopback address."""
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
