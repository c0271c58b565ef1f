"""The command that other programs use to run Throughline: an absolute path that survives upgrades."""

import os
import shlex
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from throughline.errors import UnavailableError

_FORWARDED_VARIABLES = ("THROUGHLINE_CACHE", "THROUGHLINE_PG_BIN")


@dataclass(frozen=True)
class Executable:
    """The `throughline` executable, with the environment variables that select this workspace."""

    path: str
    # Passed explicitly, since some clients start subprocesses with a minimal environment.
    variables: dict[str, str]

    @classmethod
    def find_current(cls, home: Path, previous_path: str | None) -> Executable:
        """Locate this installation's executable, preferring a symlink, which package managers update on upgrade."""
        schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
        scripts = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
        installed = shutil.which("throughline", path=scripts)
        if not installed:
            raise UnavailableError("The `throughline` program is not installed. Install the package, and try again.")
        candidates = (previous_path, shutil.which("throughline"), installed)
        path = next(
            candidate
            for candidate in candidates
            if candidate and os.path.realpath(candidate) == os.path.realpath(installed)
        )
        variables = {name: os.path.abspath(os.environ[name]) for name in _FORWARDED_VARIABLES if os.environ.get(name)}
        if home != Path.home() / ".throughline":
            variables["THROUGHLINE_HOME"] = str(home)
        return cls(os.path.abspath(path), variables)

    def build_argv(self, *arguments: str) -> list[str]:
        """Build the argument vector, which sets `variables` through `env`."""
        assignments = [f"{name}={value}" for name, value in self.variables.items()]
        return [*(["/usr/bin/env", *assignments] if assignments else []), self.path, *arguments]

    def build_shell_command(self, *arguments: str) -> str:
        """Build a quoted shell command line."""
        return shlex.join(self.build_argv(*arguments))
