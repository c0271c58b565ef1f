"""Lists the files that the file tools may read, honouring git's ignore rules, and returns their redacted text."""

import codecs
import os
import re
import subprocess
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

from throughline.continuity.codebase.checkouts import Checkout
from throughline.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from throughline.privacy.redaction import redact_secrets
from throughline.privacy.sanitize import sanitize_text

MAX_FILE_BYTES = 5 << 20
_GIT_TIMEOUT_SECONDS = 30
# Files that typically hold secrets are excluded even if git does not ignore them.
_SECRET_PATH = re.compile(
    r"(?:^|/)(?:\.env(?:[._-](?!(?:example|sample|template|dist)$)[^/]*)?|\.envrc|\.netrc|\.npmrc|\.pypirc|\.pgpass"
    r"|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519))$|\.(?:env|pem|key|p12|pfx|tfstate)$|(?:^|/)\.(?:ssh|aws|git)/",
    re.IGNORECASE,
)


def list_readable_files(checkout: Checkout, pathspec: str | None = None) -> list[str]:
    """Return the relative paths of readable files.

    Nested repositories are excluded, as are tracked files that match an ignore rule.
    """
    with tempfile.TemporaryDirectory(prefix="throughline-") as temp_directory:
        git_directory = checkout.root / ".git"
        if not git_directory.exists():
            git_directory = _create_empty_git_directory(Path(temp_directory))
        # With no index, every file counts as untracked, so the ignore rules alone decide.
        variables = {"GIT_DIR": str(git_directory), "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": f"{temp_directory}/none"}
        entries = _run_git(
            checkout, ["ls-files", "-z", "--others", "--exclude-standard", "--", pathspec or "."], variables
        )
    return list(filter(_is_readable, entries))


def list_uncommitted_files(checkout: Checkout) -> list[str]:
    """Return the relative paths with uncommitted changes; empty if git fails, as outside a repository."""
    try:
        entries = _run_git(checkout, ["status", "-z", "--no-renames", "--untracked-files=all"], {"GIT_DIR": ".git"})
    except UnavailableError:
        return []
    return [entry[3:] for entry in entries if _is_readable(entry[3:])]


def read_current_branch(checkout: Checkout) -> str | None:
    """Return the name of the checked-out branch; None if HEAD is detached or git fails."""
    try:
        [name] = _run_git(checkout, ["branch", "--show-current"], {"GIT_DIR": ".git"})
    except UnavailableError:
        return None
    return sanitize_text(name).strip() or None


def open_file(checkout: Checkout, path: str) -> tuple[Path, str]:
    """Return the resolved path and the redacted text of `path`, or raise an error that says why it is unreadable."""
    quoted_path = repr(path[:200])
    real_path = checkout.resolve_path(path)
    if not real_path:
        raise ConflictError(f"{quoted_path} leads outside the project. Only files inside {checkout.root} are read.")
    if not os.path.exists(real_path):
        raise NotFoundError(
            f"{quoted_path} does not exist in {checkout.root}. `search_code` finds files by their words."
        )
    if not real_path.is_file():
        raise InvalidInputError(f"{quoted_path} is a directory or a special file. Name a regular file.")
    if not list_readable_files(checkout, checkout.to_relative_path(real_path)):
        raise ConflictError(
            f"{quoted_path} is ignored by git, is in a nested repository or holds secrets, so it is not read here."
        )
    try:
        data = read_bytes(real_path, MAX_FILE_BYTES)
    except OSError as error:
        raise ConflictError(f"{quoted_path} cannot be read: {error.strerror}.") from None
    if data is None:
        raise InvalidInputError(
            f"{quoted_path} is a binary file, or is over {MAX_FILE_BYTES >> 20} MB. Only text is read here."
        )
    return real_path, decode_and_redact(data)


def read_bytes(real_path: Path, max_bytes: int) -> bytes | None:
    """Return the content as UTF-8, or None if it is binary or exceeds `max_bytes`.

    Symlinks are not followed, and a FIFO does not block.
    """
    with open(real_path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        data = file.read(max_bytes + 1)
    return None if len(data) > max_bytes or b"\0" in (data := transcode_to_utf8(data)) else data


def decode_and_redact(data: bytes) -> str:
    """Decode `data` and redact secrets, preserving line numbers."""
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    redacted = redact_secrets(text.encode()).decode()
    if redacted.count("\n") == text.count("\n"):
        return redacted
    before, after = text.split("\n"), redacted.split("\n")
    lines: list[str] = []
    for _, _, stop, first, last in SequenceMatcher(None, before, after).get_opcodes():
        lines += after[first:last]
        lines += [""] * (stop - len(lines))
    return "\n".join(lines)


def detect_utf16_codec(data: bytes) -> str | None:
    """Return the codec for a UTF-16 byte order mark, or None. The codec keeps the mark as a character."""
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2])


def transcode_to_utf8(data: bytes) -> bytes:
    """Transcode `data` to UTF-8 if it starts with a UTF-16 byte order mark."""
    return data.decode(codec, "replace").encode() if (codec := detect_utf16_codec(data)) else data


def _run_git(checkout: Checkout, arguments: list[str], variables: dict[str, str]) -> list[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        stdout = subprocess.run(
            ["git", "--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments],
            cwd=checkout.root,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
        raise UnavailableError(f"The file tools need git, to tell which files are ignored: {cause}") from None
    return os.fsdecode(stdout).split("\0")


def _is_readable(path: str) -> bool:
    return bool(path) and path.isprintable() and not path.endswith("/") and not _SECRET_PATH.search(path)


def _create_empty_git_directory(directory: Path) -> Path:
    """Create a minimal git directory, so that .gitignore applies in a project that is not a repository."""
    (directory / "objects").mkdir()
    (directory / "refs").mkdir()
    (directory / "HEAD").write_text("ref: refs/heads/main\n")
    return directory
