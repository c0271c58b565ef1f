"""Locates the state directories of VS Code and its forks, and parses their file URIs."""

import re
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.contract import Machine
from throughline_adapters.documents import load_optional_document

# Maps each editor's desktop directory to the directory of its server on a remote machine.
EDITORS = {
    "Code": ".vscode-server",
    "Code - Insiders": ".vscode-server-insiders",
    "VSCodium": ".vscodium-server",
    "Cursor": ".cursor-server",
    "Windsurf": ".windsurf-server",
}

_URI = re.compile(r"([a-z][a-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_DRIVE = re.compile(r"/[A-Za-z]:")


class _Workspace(Struct):
    folder: str | None = None
    workspace: str | None = None


_WORKSPACE_DECODER = Decoder(_Workspace)


def list_user_directories(machine: Machine, *editors: str) -> list[Path]:
    """Return the `User` directories of `editors` (default: all), whether or not they exist."""
    names = editors or tuple(EDITORS)
    directories = [machine.app_config / name / "User" for name in names]
    directories += [machine.home / EDITORS[name] / "data" / "User" for name in names]
    if "Code" in names:
        if machine.environ.get("VSCODE_PORTABLE"):
            directories.append(machine.folder("VSCODE_PORTABLE", machine.home) / "user-data" / "User")
        directories.append(machine.xdg_data / "code-server" / "User")
    return directories


def uri_to_path(uri: object) -> str | None:
    """Return the path of `uri`, a string or the editor's URI object. A plain path is returned unchanged."""
    if isinstance(uri, dict):
        path = uri.get("path") or uri.get("fsPath")
    elif isinstance(uri, str) and (match := _URI.fullmatch(uri)):
        scheme, host, path = match.groups()
        path = unquote(f"//{host}{path}" if scheme == "file" and host else path)
    else:
        path = uri
    if not isinstance(path, str) or not path:
        return None
    return path[1:] if _DRIVE.match(path) else path


def read_workspace_directory(storage: Path) -> str | None:
    """Return the directory that was open in the window whose state is in `workspaceStorage/<hash>`."""
    window = load_optional_document(storage / "workspace.json", _WORKSPACE_DECODER) or _Workspace()
    if window.folder:
        return uri_to_path(window.folder)
    # A saved workspace file is usually in its project. An untitled one is in the editor's state directory.
    workspace_file = uri_to_path(window.workspace) or ""
    return workspace_file.rpartition("/")[0] if workspace_file.endswith(".code-workspace") else None
