"""Dashboard pages and forms, without JavaScript."""

import html
import re

import pytest

from tests.serving import PASSWORD, URL
from tests.web.story import CELERY, DRAMATIQ, HOSTILE, REDIS, create_story, get_memory_status
from throughline.auth.local_token import create_one_time_link


class DashboardClient:
    """Fetches pages, and submits forms with the CSRF token."""

    def __init__(self, client):
        self.client = client

    def get_page(self, path, status=200):
        response = self.client.get(path, follow_redirects=True)
        assert response.status_code == status, f"{path}: {response.text}"
        return response.text

    def submit_form(self, path, status=200, /, **fields):
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get_page("/account"))[1]
        response = self.client.post(path, data=fields | {"csrf": csrf}, follow_redirects=True)
        assert response.status_code == status, f"{path}: {response.text}"
        return response.text

    def crawl(self, *paths):
        """Return every linked page by path, skipping per-message and per-project links."""
        pages, pending_paths = {}, ["/", *paths]
        while pending_paths:
            if (path := pending_paths.pop()) not in pages:
                pages[path] = self.get_page(path)
                links = map(html.unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', pages[path]))
                pending_paths += [link for link in links if not re.search(r"message=|project=|^/api/|/export", link)]
        return pages


@pytest.fixture
def story(home, cli, stub_classifier):
    return create_story(home, cli, stub_classifier)


@pytest.fixture
def owner(server, workspace):
    dashboard = DashboardClient(server.create_client())
    link = create_one_time_link(workspace.home, URL)
    dashboard.client.base_url = link.partition("/enter")[0]
    dashboard.get_page(link)
    return dashboard


def sign_in_member(server, name):
    client = server.create_client()
    assert client.post("/sign-in", data={"name": name, "password": PASSWORD}).status_code == 303
    return DashboardClient(client)


def test_empty_workspace_pages_show_next_step(owner):
    pages = owner.crawl()

    assert "Where we looked" in pages["/setup"] and "throughline setup" in pages["/injections"]
    for path in ("/conflicts", "/memories", "/conversations", "/search", "/fixes", "/handoffs", "/tasks", "/audit"):
        assert 'class="empty"' in pages[path], path


def test_invalid_request_page_names_the_cause(owner):
    assert "No project named" in owner.get_page("/?project=nowhere", 404)
    assert "is not a time" in owner.get_page("/memories?as_of=soon", 422)
    assert "No conversation has the id" in owner.get_page("/conversations/%00", 404)
    assert "Select at least one" in owner.submit_form("/memories/approve")


def test_every_page_escapes_stored_text(story, owner, cli):
    project = cli.json("show", story.hostile)["project"]
    cli.json("handoff", "save", HOSTILE, "--summary", HOSTILE, "--project", project)
    owner.submit_form("/tasks", belongs_to=project, addressee="any", text=HOSTILE)
    owner.submit_form("/memories/edit", id=story.memories[REDIS], text=REDIS, body=HOSTILE, tags="<img src=x>")

    pages = owner.crawl("/search?q=leaked", f"/search?q={HOSTILE}", f"/conversations/{story.hostile}?show=thinking")
    pages["ask"] = owner.submit_form("/ask", q=f"leaked {HOSTILE}")
    pages["forget"] = owner.get_page(f"/forget?kind=conversation&id={story.hostile}")

    for path in ("/", "/memories", "/conversations", "/fixes", "/handoffs", "/tasks", "/audit", "ask", "forget"):
        assert "&lt;img" in pages[path], path
    for path, page in pages.items():
        assert not re.search(r'<img (?!src="/static/)|<script>|href="(javascript|/sign-out)| style=', page), path


def list_claims(client, path):
    return re.findall(r'class="claim"[^>]*>([^<]*)', client.get_page(path))


def test_as_of_lists_memories_active_at_that_date(story, owner):
    assert (
        list_claims(owner, "/?as_of=2026-03-10") == list_claims(owner, "/memories?as_of=2026-03-10") == [REDIS, CELERY]
    )


def test_project_filter_hides_other_projects(story, owner):
    assert DRAMATIQ in list_claims(owner, "/?project=ledger") and CELERY not in list_claims(owner, "/?project=ledger")
    assert story.hostile in owner.get_page("/") and story.hostile not in owner.get_page("/?project=ledger")


def test_memory_forms_update_memories(story, owner, cli):
    redis = story.memories[REDIS]
    assert "Remembered." in owner.submit_form("/memories", text="Never deploy on Fridays.", belongs_to="ledger")
    assert cli.json("memory", "list", "--category", "rule")[0]["project"] == "ledger"
    owner.submit_form("/memories/edit", id=redis, text="Sessions are in Valkey.", category="fact", tags="web, auth")
    owner.submit_form("/memories/pin", id=redis)
    edited = cli.json("memory", "show", redis)
    assert (edited["text"], edited["tags"], edited["pinned"]) == ("Sessions are in Valkey.", ["web", "auth"], True)
    assert "Undo" not in owner.submit_form("/memories/pin", id=redis), (
        "An unchanged memory must not offer to undo an earlier change."
    )
    assert "You edited this memory" in owner.get_page(f"/memories/{redis}")
    assert "No memory has the id" in owner.submit_form("/memories/retract", 404, id=[redis, "ffff"])
    assert get_memory_status(cli, story, REDIS) == "active"
    owner.submit_form("/memories/retract", id=story.memories[DRAMATIQ])
    assert get_memory_status(cli, story, CELERY) == "active"


def test_handoff_form_sets_outcome(story, owner, cli):
    handoff = cli.json("handoff", "save", "totals", "--summary", "Half done.", "--project", "ledger")
    owner.submit_form("/handoffs/mark", id=handoff["id"], outcome="done")
    assert "Half done." not in owner.get_page("/handoffs") and "Half done." in owner.get_page("/handoffs?status=any")


def test_task_form_cancels_task(story, owner, cli):
    owner.submit_form("/tasks", belongs_to="ledger", addressee="codex", text="Round half up.")
    owner.submit_form("/tasks/finish", id=cli.json("task", "list")[0]["id"], status="cancelled")
    assert "Round half up." in owner.get_page("/tasks?status=finished")


def test_project_forms_update_conversation_list(story, owner, cli):
    owner.submit_form("/projects/rename", id="ledger", name="books")
    owner.submit_form("/conversations/reassign", id=story.hostile, to="books")
    assert cli.json("show", story.hostile)["project"] == "books"
    assert "Include again" in owner.submit_form("/projects/exclude", id="books")
    assert cli.json("conversations") == []
    owner.submit_form("/projects/include", id="books")
    owner.submit_form("/forget", kind="conversation", id=story.fixing, yes="yes")
    assert len(cli.json("conversations")) == 3


def test_transcript_pagination_keeps_every_message_reachable(home, cli, owner):
    session = home.create_claude_transcript()
    for number in range(150):
        session.prompt(f"Question {number}.").run(f"check {number}", f"outcome {number}.").reply("Words. " * 40)
    fork = session.fork().prompt("Another way.")
    cli.json("ingest")
    conversation = cli.json("show", session.native_id)
    path = f"/conversations/{conversation['id']}"

    pages = [owner.get_page(path)]
    while 'rel="next"' in pages[-1]:
        pages.append(owner.get_page(f"{path}?page={len(pages) + 1}"))

    assert len(pages) > 3
    assert re.findall(r"<pre>outcome (\d+)\.", "".join(pages)) == [str(number) for number in range(150)]
    assert f"Part {len(pages)} of" in owner.get_page(f"/messages/{conversation['messages'][-1]['id']}")
    fork_path = f"/conversations/{cli.json('show', fork.native_id)['id']}"
    assert fork_path in pages[0] and path in owner.get_page(fork_path)


def test_member_sees_only_granted_projects(story, server, cli):
    server.add_member("ana", heir_of="local")
    admin = sign_in_member(server, "ana")
    admin.submit_form("/accounts", name="ben", password=PASSWORD, level="viewer")
    member = sign_in_member(server, "ben")
    assert not re.search("ledger|Redis|leaked", "".join(member.crawl("/search?q=sessions").values()))
    for path in ("/accounts", "/teams", "/tokens", "/health"):
        member.get_page(path, 403)
    member.submit_form("/teams", 403, name="mine")

    admin.submit_form("/teams", name="books")
    admin.submit_form("/teams/join", team="books", name="ben")
    admin.submit_form("/teams/grant", team="books", name="ledger")
    assert "Remove ledger from books" in admin.get_page("/teams")
    conflicts_html = member.get_page("/conflicts")
    assert (
        f"<mark>{REDIS}</mark>" in conflicts_html
        and "Set up." not in conflicts_html
        and "Keep the later" not in conflicts_html
    )
    member.submit_form("/memories/retract", 403, id=story.memories[REDIS])
    member.get_page(f"/conversations/{story.fixing}", 404)
    admin.submit_form("/conversations/share", id=story.fixing, shared="yes")
    assert "The totals are off." in member.get_page(f"/conversations/{story.fixing}")

    token = re.search(r"<pre>(\S+)</pre>", member.submit_form("/account", name="laptop", kind="machine"))[1]
    assert token not in member.get_page("/account") and "laptop" in admin.get_page("/tokens")
    [issued_token] = [
        item for item in server.create_client(token).request_json("GET /api/tokens") if item["name"] == "laptop"
    ]
    admin.submit_form("/account/revoke", id=issued_token["id"])
    server.create_client(token).request_error(401, "GET /api/me")
    admin.submit_form("/accounts/remove", name="ben")
    assert 'action="/sign-in"' in member.get_page("/")


def test_forget_post_without_confirmation_renders_preview(story, owner, cli):
    conversations = cli.json("conversations", "--all")

    for fields in ({}, {"yes": ""}, {"yes": "no"}):
        preview_html = owner.submit_form("/forget", kind="conversation", id=story.fixing, **fields)
        assert 'name="yes" value="yes"' in preview_html

    assert cli.json("conversations", "--all") == conversations


def test_forget_page_lists_affected_memories(story, owner, cli):
    memory_id = next(memory["id"] for memory in cli.json("memory", "list", "--all") if memory["text"] == DRAMATIQ)

    erased_html, restored_html = owner.get_page(f"/forget?kind=memory&id={memory_id}").split("<h2>Current again</h2>")

    assert DRAMATIQ in erased_html.split("<h2>Erased</h2>")[1]
    assert CELERY in restored_html
