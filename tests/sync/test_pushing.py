import json
import threading
import time

from tests.support import find_tables_containing
from throughline.auth.local_token import get_local_token
from throughline.daemon import push as daemon_push
from throughline.errors import UnavailableError
from throughline.sync.client import chunks
from throughline.sync.client import push as sync_push

KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
MYSQL, POSTGRES = "We use MySQL for the ledger", "We moved the ledger to Postgres"


def dump_history(sql):
    queries = [
        "SELECT id, tool, native_id, project_id, title, parent_id, started_at, ended_at, message_count"
        " FROM conversations",
        "SELECT conversation_id, position, id, kind, at, gone, files, exit_code, text FROM messages",
        "SELECT * FROM passages",
        "SELECT * FROM usage",
        "SELECT * FROM copies",
    ]
    return [sql.execute(f"{query} ORDER BY 1, 2, 3").fetchall() for query in queries]


def get_statuses(member):
    return {memory["text"]: memory["status"] for memory in member.request_json("GET /api/memories?status=any")}


def test_two_clients_sync_with_local_token(laptop, server, workspace, cli, stub_classifier, sql):
    stub_classifier.labels[MYSQL, POSTGRES] = "change"
    work, travel = laptop(), laptop()
    work.write_prompt(f"Remember this: {MYSQL}").run(f"export GITHUB_TOKEN={KEY}")
    work.write_prompt(
        "The other client pays late", cwd=work.home.create_repository("other", "https://example.com/other/app")
    )
    travel.write_prompt(f"Remember this: {POSTGRES}", "04-01", "codex")

    for machine in (work, travel):
        with machine.patch_stdin(get_local_token(workspace.home)):
            assert machine.json("connect", machine.url, "--yes")["projects"] == ["ledger"]
        machine.process_sources()
        assert machine.json("push")["conversations"] == 1
    cli.json("process")

    assert [(row["name"], row["conversations"]) for row in cli.json("projects")] == [("ledger", 2)]
    assert get_statuses(server.create_local_client()) == {MYSQL: "superseded", POSTGRES: "active"}
    assert (
        find_tables_containing(sql, KEY)
        == find_tables_containing(sql, "other client")
        == find_tables_containing(sql, "other/app")
        == []
    )
    assert f'It replaced: "{MYSQL}"' in work.call_hook("start", "next")


def test_push_shares_only_memories_between_members(laptop, team, cli, stub_classifier):
    stub_classifier.labels[MYSQL, POSTGRES] = "change"
    (ana, ben), ana_laptop, ben_laptop = team, laptop(), laptop()
    ana_laptop.write_prompt(f"Remember this: {MYSQL}").prompt("My interview at the other firm is on Friday")
    ben_laptop.write_prompt(f"Remember this: {POSTGRES}", "04-01", "codex")
    ungranted = ana_laptop.home.create_repository("ungranted", "https://example.com/acme/payroll")
    ana_laptop.write_prompt("Salaries are in the spreadsheet", cwd=ungranted)

    assert "teams grant TEAM example.com/acme/payroll" in ana_laptop.connect("ana", "--all")["problems"][0]
    ben_laptop.connect("ben")
    assert "payroll is not pushed" in ana_laptop.error("push")
    ben_laptop.json("push")
    cli.json("process")

    assert get_statuses(ben) == {MYSQL: "active", POSTGRES: "active"}
    [conflict] = ben.request_json("GET /api/conflicts")
    assert (conflict["kind"], conflict["state"]) == ("contradiction", "open")
    assert len(ana.request_json("GET /api/search?q=interview")["hits"]) == 1
    assert (
        ben.request_json("GET /api/search?q=interview")["hits"]
        == ana.request_json("GET /api/search?q=salaries")["hits"]
        == []
    )
    assert "interview" not in ben_laptop.call_tool_text("search", query="interview on Friday").replace(
        "interview on Friday", ""
    )
    # The conflict exists only on the server, where the agent's proposal must therefore go.
    assert "only proposed" in ben_laptop.call_tool_text("revise", action="resolve", id=conflict["id"], keep="later")


def test_server_rows_converge_to_client_rows_after_failures(laptop, team, sql, monkeypatch, live_server):
    monkeypatch.setattr(sync_push, "_UPLOAD_BYTES", 1500)
    ana_laptop = laptop()
    transcript = (
        ana_laptop.write_prompt("Why is the import slow?")
        .think("Profile it")
        .run("pytest", "1 failed", 1)
        .edit("a.py", "x", "y")
    )
    transcript.fork().prompt("Try the other index")
    ana_laptop.connect("ana")
    post, uploads = sync_push.post_request, []

    def post_dropping_second_receipt(link, path, *rest):
        receipt = post(link, path, *rest)
        uploads.append(path)
        if uploads.count("/api/push") == 2:
            raise UnavailableError("The connection was cut.")
        return receipt

    with monkeypatch.context() as patch:
        patch.setattr(sync_push, "post_request", post_dropping_second_receipt)
        assert "cut" in ana_laptop.error("push")
    ana_laptop.json("push")
    assert dump_history(sql) == dump_history(ana_laptop.sql)

    transcript.reply("It was the index")
    live_server.stop()
    assert "cannot be reached" in ana_laptop.error("push")
    live_server.start()
    pushed = ana_laptop.json("push")
    assert (pushed["messages"], pushed["messages_added"]) == (1, 1)
    assert ana_laptop("push").out.startswith("Nothing to push")

    first, *middle, last = transcript.path.read_text().splitlines()
    inserted = json.dumps(json.loads(first) | {"uuid": "new", "message": {"role": "user", "content": "Inserted"}})
    transcript.path.write_text("\n".join([first, inserted, *middle[:-1], last.replace("the index", "the join")]) + "\n")
    ana_laptop.json("push")
    assert dump_history(sql) == dump_history(ana_laptop.sql)
    assert sql.execute("SELECT count(*) FROM messages WHERE gone").fetchone() == (1,)

    sql.execute("DELETE FROM conversations; DELETE FROM received_uploads")
    ana_laptop.json("push")
    assert len(dump_history(sql)[1]) == len(dump_history(ana_laptop.sql)[1])


def test_push_stores_truncated_message_despite_rejected_conversation(laptop, team, sql, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_MESSAGE_BYTES", 2 << 20)
    ana_laptop = laptop()
    ana_laptop.write_prompt("Dump the log").reply("head " + "." * (2 << 20) + " tail")
    ana_laptop.write_prompt("This one is refused", "03-03")
    ana_laptop.connect("ana")
    sql.execute("ALTER TABLE messages ADD CHECK (text <> 'This one is refused')")

    assert "was not pushed" in ana_laptop.error("push")

    [(text,)] = sql.execute("SELECT text FROM messages WHERE kind = 'reply'")
    assert text.startswith("head") and text.endswith("tail") and "bytes left out" in text
    assert ana_laptop.json("connect")["waiting"]["conversations"] == 1


def test_messages_after_cd_are_pushed_only_to_their_own_project(laptop, team, cli, sql):
    (ana, ben), ana_laptop = team, laptop()
    transcript = ana_laptop.write_prompt("Good morning")
    for name in ("notes", "pangolin"):
        transcript.cwd = str(ana_laptop.home.create_repository(name))
        transcript.prompt(f"Remember this: {name} are kept in MySQL")
    ana_laptop.process_sources()
    ana_laptop.connect("ana", "--project", "ledger", "--project", "notes")

    ana_laptop.json("push")
    cli.json("process")

    assert [memory["project"] for memory in ana.request_json("GET /api/memories")] == ["notes"]
    assert (get_statuses(ben), find_tables_containing(sql, "pangolin")) == ({}, [])


def test_team_visibility_follows_conversation_reassignment(laptop, team, cli):
    (ana, ben), ana_laptop = team, laptop()
    ana_laptop.write_prompt(f"Remember this: {MYSQL}")
    private = ana_laptop.home.create_repository("private")
    ana_laptop.connect("ana")
    ana_laptop.json("push")
    cli.json("process")
    [conversation] = ana_laptop.json("conversations")

    ana_laptop.json("projects", "reassign", conversation["id"], private)
    ana_laptop.json("push")
    assert get_statuses(ben) == {}
    assert [row["project"] for row in ana.request_json("GET /api/conversations")] == [None]

    ana_laptop.json("projects", "reassign", conversation["id"], "ledger")
    ana_laptop.json("push")
    assert get_statuses(ben) == {MYSQL: "active"}


def test_push_loop_sends_requests_only_for_pending_data(laptop, team, live_server, monkeypatch):
    monkeypatch.setattr(daemon_push, "_INTERVAL_SECONDS", 0.01)
    (ana, _), ana_laptop = team, laptop()
    ana_laptop.write_prompt("Why is the import slow?")
    ana_laptop.connect("ana")
    stop_event = threading.Event()
    thread = threading.Thread(target=daemon_push.run_push_loop, args=[ana_laptop.workspace, stop_event])

    thread.start()
    deadline = time.monotonic() + 60
    while not ana.request_json("GET /api/conversations") and time.monotonic() < deadline:
        time.sleep(0.02)
    stop_event.set()
    thread.join()

    assert len(ana.request_json("GET /api/conversations")) == 1
    live_server.paths.clear()
    daemon_push.push_pending(ana_laptop.workspace)
    ana_laptop.write_prompt("And the export?", "03-03")
    ana_laptop.json("connect", "--no-keep-pushing")
    daemon_push.push_pending(ana_laptop.workspace)
    assert live_server.paths == ["/api/push/hello"]
