"""The HTTP app in this process, and clients of it: the local owner's, and members'."""

from starlette.testclient import TestClient

from throughline.auth import accounts, tokens
from throughline.auth.local_token import get_local_token
from throughline.db.caller import Caller
from throughline.teams import grants
from throughline.web.app import create_app

URL = "http://localhost:7464"
PASSWORD = "correct horse battery"


class Client(TestClient):
    """`request_json` and `request_error` take a line such as "POST /api/memories", and then the JSON body's fields."""

    def call(self, line, /, **body):
        return self.request(*line.split(" ", 1), json=body or None)

    def request_json(self, line, /, **body):
        response = self.call(line, **body)
        assert response.status_code == 200, f"{line}: {response.status_code} {response.text}"
        return response.json()

    def request_error(self, status, line, /, **body):
        response = self.call(line, **body)
        assert response.status_code == status, f"{line}: {response.status_code} {response.text}"
        return response.json()["detail"]


class Server:
    def __init__(self, workspace, app=None, portal=None, **options):
        """Without the event loop `portal`, each request starts its own."""
        self._portal = portal
        self.workspace, self.app = workspace, app or create_app(workspace, **options)
        self.app.state.workspace = workspace

    def create_client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(self.app, URL, headers=headers, follow_redirects=False)
        client.portal = self._portal
        return client

    def create_local_client(self):
        return self.create_client(get_local_token(self.workspace.home))

    def add_member(self, name, level=None, projects=(), heir_of=""):
        """A new account, in a team of its own name that is granted the projects. The first is an admin."""
        with self.workspace.transaction(Caller("cli")) as db:
            accounts.add_account(db, name, PASSWORD, level, heir_of=heir_of)
            grants.add_team(db, name)
            grants.add_team_member(db, name, name)
            for project in projects:
                grants.grant_project(db, name, project)
        return self.create_client(self.issue_token(name))

    def issue_token(self, name, kind="machine"):
        with self.workspace.transaction(Caller("cli")) as db:
            owner = accounts.get_member_id(db, name)
        with self.workspace.transaction(Caller("cli", owner)) as db:
            return tokens.issue_token(db, kind, "test").token
