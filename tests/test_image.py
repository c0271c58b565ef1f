"""With no Docker engine, the Dockerfile's install steps and the Compose file's commands are run as they are written."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sysconfig
import time
import venv
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.serving import PASSWORD

ROOT = Path(__file__).parent.parent
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
STEPS = [
    line.split(None, 1)
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    if line and not line.startswith("#")
]
PORT = "7464"


class Container:
    """Emulates the image with a directory as its root and a virtual environment as its /usr/local."""

    def __init__(self, root, database_url):
        self.root, self.working_directory, self.database_url = root, root, database_url
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = str(listener.getsockname()[1])
        prefix = root / "usr/local"
        venv.create(prefix, symlinks=True)
        # It borrows the tests' libraries, in whatever versions, so pip downloads nothing.
        next(prefix.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
        offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        self.environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": os.environ["HOME"], **offline}
        for volume in ("data", "secrets"):
            (root / volume).mkdir()

    def build(self):
        dockerignore_lines = (ROOT / ".dockerignore").read_text().split("\n")
        for instruction, argument in STEPS:
            arguments = [self.translate_argument(token) for token in shlex.split(argument)]
            if instruction == "WORKDIR":
                self.working_directory = Path(arguments[0])
                self.working_directory.mkdir(parents=True, exist_ok=True)
            elif instruction == "COPY":
                for source in arguments[:-1]:
                    assert f"!{source}" in dockerignore_lines
                    self.copy(ROOT / source, self.working_directory / arguments[-1])
            elif instruction == "ENV":
                self.environment |= {
                    name: self.translate_argument(value) for name, value in (token.split("=") for token in arguments)
                }
            elif instruction == "RUN" and arguments[0] != "useradd":
                (self.working_directory / "requirements.txt").write_text("")
                self.run("migrate", arguments)
            elif instruction == "CMD":
                self.default_command = json.loads(argument)

    def copy(self, source, target):
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)

    def translate_argument(self, token):
        if token.startswith("/"):
            return f"{self.root}{token}"
        return token.replace("0.0.0.0", "127.0.0.1").replace(PORT, self.port)

    def start(self, service, command=None, **options):
        service_environment = {
            name: self.translate_argument(value) for name, value in SERVICES[service]["environment"].items()
        }
        environment = self.environment | service_environment | {"THROUGHLINE_DATABASE_URL": self.database_url}
        command = command or map(self.translate_argument, SERVICES[service].get("command") or self.default_command)
        return subprocess.Popen(list(command), cwd=self.working_directory, env=environment, text=True, **options)

    def run(self, service, command=None, stdin_text=""):
        process = self.start(service, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        output, _ = process.communicate(stdin_text)
        assert process.returncode == 0, output
        return output

    def is_healthy(self, service):
        check = [self.translate_argument(token) for token in SERVICES[service]["healthcheck"]["test"][1:]]
        return self.start(service, check, stderr=subprocess.DEVNULL).wait() == 0


def test_container_configuration_has_safe_defaults():
    assert [argument for instruction, argument in STEPS if instruction == "USER"] == ["throughline"]
    assert [port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])] == ["127.0.0.1"]
    assert not [name for service in SERVICES.values() for name in service["environment"] if name.endswith("PASSWORD")]
    assert all(mount.endswith(":ro") for mount in SERVICES["server"]["volumes"] if "TRANSCRIPTS" in mount)


def test_image_serves_sign_in_after_printed_setup_command(tmp_path, home, workspace, sql):
    sql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
    container = Container(tmp_path / "image", workspace.url)
    container.build()
    # What is left is the installed package, and nothing of the sources.
    shutil.rmtree(container.root / "opt")
    (container.root / "data/config.toml").write_text('embedding.provider = "none"')

    pgpass = container.root / "secrets/pgpass"
    container.run("password")
    first = pgpass.read_text()
    container.run("password")
    assert pgpass.read_text() == first and first.endswith(f":{(container.root / 'secrets/password').read_text()}")
    assert pgpass.stat().st_mode & 0o077 == 0

    advice = container.run("migrate").partition("docker compose exec server ")[2].partition("\n")[0]
    with ExitStack() as running:
        services = [running.enter_context(container.start(name)) for name in ("server", "worker")]
        for service in services:
            running.callback(service.terminate)
        container.run("server", advice.replace("YOUR_NAME", "ada").split(), PASSWORD)
        while not container.is_healthy("server"):
            assert services[0].poll() is None
            time.sleep(0.2)

        account = {"name": "ada", "password": PASSWORD}
        assert httpx.post(f"http://127.0.0.1:{container.port}/api/sign-in", json=account).status_code == 200
        assert container.is_healthy("worker") and services[1].poll() is None
