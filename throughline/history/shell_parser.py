"""Statically parses and classifies recorded shell commands. Nothing is executed."""

import re
from dataclasses import dataclass
from functools import lru_cache

_HEREDOC = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?(?:\n\s*\2\b|\Z)", re.S)
_TOKEN = re.compile(
    r"""(?P<skip>\\\n|\#[^\n]*|\d?>&[\d-])|(?P<separator>&&|\|\||\|&?|[;\n]|&(?!>))|(?P<redirect>[\d&]?>>?|<+)
    |(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\$\(\([^()]*\)\)|\$\([^()]*\)|\\.|[^\s;&|<>()'"\\])+)""",
    re.X | re.S,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "do", "!", "{"})
# Wrappers that only launch the program that follows.
_LAUNCHER = re.compile(
    r"(?:env|sudo|time|exec|nohup|npx(?: -y| --yes)?|bunx|uvx|g?timeout \d+\w?|xvfb-run(?: -a)?"
    r"|(?:uv|poetry|pipenv|pdm|hatch) run(?: --(?:with|python|extra|group) \S+| --[\w-]+)*"
    r"|(?:bundle|pnpm|npm|mise) exec(?: --)?|(?:\S*/)?python[\d.]* -m) "
)
_READ_ONLY_COMMAND = re.compile(
    r"""(?:ls|ll|dir|cat|bat|head|tail|less|nl|wc|grep|egrep|rg|ag|find|fd|tree|stat|file|which|where|whereis|type
    |command|test|\[\[?|echo|printf|pwd|cd|pushd|popd|true|false|exit|sleep|date|whoami|id|uname|env|printenv|ps|pgrep
    |lsof|du|df|diff|cmp|sort|uniq|cut|tr|awk|jq|yq|column|xxd|od|strings|basename|dirname|realpath|readlink|tee|xargs
    |sed|curl|for|while|done|fi|\}|set|read|wait|man|Get-\w+|Select-\w+|Test-Path
    |git(?:\ -C\ \S+|\ --no-pager)*\ (?:status|diff|log|show|blame|grep|ls-\w+|rev-\w+|remote|describe|cat-file
        |reflog|merge-base|check-ignore|shortlog|show-ref|(?:stash|worktree)\ list|config\ --(?:get|list)
        |branch(?=$|\ -[-avr]))
    |gh\ \w+\ (?:view|list|status|diff|checks|watch)|gh\ (?:api|search)|go\ (?:doc|env|list|version)
    |(?:npm|pnpm|pip3?|brew)\ (?:ls|list|view|show|info)|docker\ (?:ps|logs|images|inspect)
    |kubectl\ (?:get|describe|logs)|.*\ (?:--help|--version)$)(?![\w.-])""",
    re.X,
)
_ENVIRONMENT_COMMAND = re.compile(r"(?:export|unset|source|\.|nvm use|conda activate) ")
_MUTATING_COMMAND = re.compile(
    r"""(?:rm|mv|cp|ln|mkdir|touch|chmod|chown|kill|pkill|killall|patch|apply_patch|createdb|dropdb|systemctl|service
    |(?:sed|perl)\ (?:\S+\ )*?-\w*i|(?:go)?fmt|gofumpt|goimports|black|isort|venv
    |git(?:\ -C\ \S+)?\ (?:checkout|switch|restore|reset|revert|stash|pull|fetch|rebase|merge|apply|clean|config|rm|mv
        |submodule|cherry-pick|init|lfs)
    |.*\ --(?:fix|write)
    |(?:\S+\ ){1,3}?(?:install|uninstall|i|ci|sync|update|upgrade|get|tidy|clean|(?<!go\ )build|rebuild|generate|codegen
        |migrate|fmt|format|up|down|start|restart|login|trust|lock|link)(?::\S+)?
    |(?!git)\S+\ (?:add|remove))(?![\w./-])""",
    re.X,
)
_INLINE_FILE_WRITE = re.compile(r"write_text\(|writeFile|\.write\(")


@dataclass(frozen=True)
class SimpleCommand:
    """One simple command."""

    # The program name, without its directory, and its arguments.
    words: tuple[str, ...]
    # Variable assignments, launchers and the program's directory.
    environment: tuple[str, ...]
    writes_file: bool
    # A later step hides this step's exit code.
    is_masked: bool

    @property
    def line(self) -> str:
        """The words joined by spaces."""
        return " ".join(self.words)

    @property
    def has_side_effects(self) -> bool:
        """Whether the step modifies files, services or the environment."""
        return self.writes_file or bool(_MUTATING_COMMAND.match(self.line) or _ENVIRONMENT_COMMAND.match(self.line))

    @property
    def is_work(self) -> bool:
        """Whether a non-zero exit code indicates a real failure, unlike that of a search with no matches."""
        return bool(self.words) and not (_READ_ONLY_COMMAND.match(self.line) or _ENVIRONMENT_COMMAND.match(self.line))


@dataclass(frozen=True)
class ShellCommand:
    """A parsed command line."""

    steps: tuple[SimpleCommand, ...]
    # The steps that build, test, install or run something. Empty for a read-only command.
    work_steps: tuple[SimpleCommand, ...]
    has_side_effects: bool
    # The `cd` target, and the variables and launchers that apply to `work_steps`.
    directory: str | None
    environment: frozenset[str]
    # The command contains an inline script, which no later run repeats.
    is_script: bool

    @property
    def hides_exit_code(self) -> bool:
        """Whether the exit code of any work step is masked."""
        return any(step.is_masked for step in self.work_steps)


@lru_cache(maxsize=2048)
def parse_shell_command(text: str) -> ShellCommand:
    """Split `text` into simple commands and classify them."""
    without_heredocs = _HEREDOC.sub(r"\3", text)
    steps = _split_steps(without_heredocs)
    work_steps = tuple(step for step in steps if step.is_work)
    is_script = without_heredocs != text or any(
        word in ("-c", "-e", "--eval") for step in work_steps for word in step.words[1:2]
    )
    environment_lines = [step.line for step in steps if _ENVIRONMENT_COMMAND.match(step.line)]
    return ShellCommand(
        tuple(steps),
        work_steps,
        any(step.has_side_effects for step in steps) or (is_script and bool(_INLINE_FILE_WRITE.search(text))),
        next((step.words[1] for step in steps if step.words[:1] == ("cd",) and step.words[1:]), None),
        frozenset(
            [
                *environment_lines,
                *(word for step in work_steps for word in step.environment),
                # A lowercase name, such as a loop's counter, is not an environment variable.
                *(word for step in steps if not step.words for word in step.environment if word[0].isupper()),
            ]
        ),
        is_script,
    )


def _split_steps(text: str) -> list[SimpleCommand]:
    parts: list[tuple[list[str], bool, str]] = []
    words: list[str] = []
    redirect, writes_file = "", False
    for token in _TOKEN.finditer(text.strip() + "\n"):
        if token["redirect"]:
            redirect = token[0]
        elif token["word"] and redirect:
            writes_file |= ">" in redirect and not token[0].strip("\"'").startswith(("/dev/", "/tmp/"))
            redirect = ""
        elif token["word"] and (words or token[0] not in _KEYWORDS):
            words.append(token[0])
        elif token["separator"] and words:
            parts.append((words, writes_file, token[0]))
            words, writes_file = [], False
    steps: list[SimpleCommand] = []
    is_masked = False
    for index, (words, writes_file, separator) in enumerate(reversed(parts)):
        is_masked |= separator not in ("&&", "|") and (index > 0 or separator == "&")
        is_piped = separator == "|" and "pipefail" not in text
        steps.append(SimpleCommand(*_split_environment(words), writes_file, is_masked or is_piped))
    return steps[::-1]


def _split_environment(words: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    environment = []
    while words:
        launcher = _LAUNCHER.match(" ".join(words[:12]))
        if not launcher and not _ASSIGNMENT.match(words[0]):
            break
        count = launcher[0].count(" ") if launcher else 1
        environment.append(" ".join(words[:count]))
        words = words[count:]
    if words and "/" in words[0]:
        directory, _, program = words[0].rpartition("/")
        environment, words = [*environment, directory + "/"], [program, *words[1:]]
    return tuple(words), tuple(word for word in environment if word not in ("env", "time", "./"))
