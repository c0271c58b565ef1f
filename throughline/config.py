"""Settings, loaded from `config.toml` in the workspace directory. Field comments become the configuration reference."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from throughline.errors import InvalidInputError


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of configuration tables. An unknown key is an error."""


class Embedding(Section, frozen=True):
    """The `[embedding]` table: the model for semantic search."""

    # "local" runs on this machine; "ollama" and "openai" send messages to `url`; "none" searches by keyword alone.
    provider: Literal["local", "ollama", "openai", "none"] = "local"
    # For "local": a directory with tokenizer.json and an ONNX model, used instead of the download.
    folder: str | None = None
    # For `search --deep`: a directory with its tokenizer.json and model.safetensors, used instead of the download.
    reranker_folder: str | None = None
    # For "ollama" and "openai": the model's name, such as "nomic-embed-text".
    model: str | None = None
    # The base URL, if not the provider's default. "openai" works with any OpenAI-compatible server.
    url: str | None = None
    # The server's key. No key is ever taken from the environment.
    api_key: str | None = None

    def __post_init__(self) -> None:
        if (self.provider in ("ollama", "openai")) != bool(self.model) and self.provider != "none":
            raise ValueError('`model` is needed for the providers "ollama" and "openai", and only for them')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https://")


class Service(Section, frozen=True):
    """The `[service]` table: the background service and its HTTP server."""

    # The address of the dashboard and the API. Anything but loopback lets other machines connect.
    host: str = "127.0.0.1"
    # The TCP port. If it is in use, a free port is chosen; `throughline status` shows it.
    port: int = 7464
    # Host names, besides loopback, by which clients reach this server.
    allowed_hosts: tuple[str, ...] = ()
    # Memories are extracted after a conversation is idle for this many seconds. "Remember this" never waits.
    quiet_seconds: int = 20

    def __post_init__(self) -> None:
        if not (0 <= self.port <= 65535 and 0 <= self.quiet_seconds <= 86_400):
            raise ValueError("`port` must be from 0 to 65535, and `quiet_seconds` from 0 to 86400")


class LanguageModel(Section, frozen=True):
    """A `[models.*]` table: the provider and credentials of one language model."""

    # An API ("openai" is any server that speaks OpenAI's), or your own `claude` or `codex` program and its login.
    provider: Literal["anthropic", "openai", "ollama", "claude", "codex"]
    # Such as "claude-haiku-4-5". "claude" and "codex" use their default model if none is named.
    model: str | None = None
    # For an API: the base URL, if not the provider's default.
    url: str | None = None
    # For an API: its key.
    api_key: str | None = None
    # For an API: the environment variable that holds its key. No other variable is ever used.
    api_key_env: str | None = None
    # For "claude" and "codex": the program's path, if it is not on PATH.
    program: str | None = None
    # For "claude" and "codex": environment variables to pass on. No key reaches them otherwise.
    pass_env: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        inapplicable_values = (
            (self.url, self.api_key, self.api_key_env) if self.is_program else (self.program, self.pass_env)
        )
        if any(inapplicable_values):
            raise ValueError("`url` and the keys are for an API; `program` and `pass_env` are for claude and codex")
        if not (self.model or self.is_program):
            raise ValueError(f'the provider "{self.provider}" needs a `model`')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https://")

    @property
    def is_program(self) -> bool:
        return self.provider in ("claude", "codex")

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model or 'default'}"


class Models(Section, frozen=True):
    """The `[models]` table: a language model for each purpose, and the daily limits."""

    # Extracts memories, which replace the local classifier's.
    extract: LanguageModel | None = None
    # Labels the pairs of memories on which the local classifier has low confidence.
    judge: LanguageModel | None = None
    # Writes the answers of `ask`.
    ask: LanguageModel | None = None
    # Gives each conversation a title and a tone, and keeps rare moments.
    titles: LanguageModel | None = None
    # Maximum spending per day (UTC) across all models, in US dollars at list prices.
    daily_dollars: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1.0
    # Maximum input plus output tokens per day. This also limits a model whose price is unknown.
    daily_tokens: Annotated[int, msgspec.Meta(ge=0)] = 1_000_000


class Moments(Section, frozen=True):
    """The `[moments]` table."""

    # How many moments the start brief shows: 0, 1 or 2.
    in_brief: Literal[0, 1, 2] = 0


class Hooks(Section, frozen=True):
    """The `[hooks]` table."""

    # The model's context in tokens, for the warning near its limit, where the transcript does not give it.
    context_tokens: int | None = None


class Mcp(Section, frozen=True):
    """The `[mcp]` table."""

    # The projects that a client without a working directory, such as Claude Desktop or one over HTTP, may name.
    projects: tuple[str, ...] = ()


class History(Section, frozen=True):
    """The `[history]` table."""

    # More directories to read and watch, by tool: `{ claude-code = ["~/.claude-work"] }`. Each is a profile (what
    # the tool's own variable would name), a copy of a home directory, or any directory of transcripts.
    directories: dict[str, tuple[str, ...]] = {}

    def __post_init__(self) -> None:
        for tool, directories in self.directories.items():
            for directory in directories:
                if not (directory.startswith("~/") or Path(directory).is_absolute()):
                    raise ValueError(f"the directory {directory!r} of `{tool}` must be absolute or start with ~/")


class Settings(Section, frozen=True):
    """The root of `config.toml`."""

    # A Postgres 16+ server with pgvector 0.7+. THROUGHLINE_DATABASE_URL overrides it.
    database_url: str | None = None
    # The server's own URL, for backups, if database_url names a pooler. THROUGHLINE_DIRECT_DATABASE_URL overrides it.
    direct_database_url: str | None = None
    embedding: Embedding = Embedding()
    history: History = History()
    hooks: Hooks = Hooks()
    mcp: Mcp = Mcp()
    models: Models = Models()
    moments: Moments = Moments()
    service: Service = Service()


def get_settings_path(home: Path) -> Path:
    """Return the path of `config.toml` in the workspace directory `home`."""
    return home / "config.toml"


def load_settings(home: Path) -> Settings:
    """Load the settings of `home`, or the defaults if there is no file. Raise `InvalidInputError` if it is invalid."""
    path = get_settings_path(home)
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Settings)
    except FileNotFoundError:
        return Settings()
    except ValueError as error:
        raise InvalidInputError(f"{path} is not valid: {error}. Correct it, and try again.") from None
