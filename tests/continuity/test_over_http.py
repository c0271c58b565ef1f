def test_handoff_api_matches_cli(cli, repo, server, stub_classifier):
    api = server.create_local_client()
    cli.json("remember", "Install packages with pnpm only.")  # Creates the project.

    api.request_json(
        "POST /api/handoffs", project="ledger", name="retries", summary="Half done", decisions=["Cap at 30 s"]
    )
    assert api.request_json("GET /api/handoffs/resume?project=ledger") == cli.json("handoff", "resume")
    assert api.request_json("GET /api/handoffs?q=cap") == cli.json("handoff", "search", "cap") != []
    assert " && codex '" in api.request_json("GET /api/handoffs/to/codex")["command"]
    assert "No handoff named" in api.request_error(404, "GET /api/handoffs/resume?name=nothing")
    assert api.request_json("POST /api/handoffs/retries/outcome", outcome="done")["status"] == "done"


def test_task_api_matches_cli(cli, repo, server):
    api = server.create_local_client()
    cli.json("handoff", "save", "retries", "--summary", "Half done")

    task = api.request_json("POST /api/tasks", project="ledger", to="codex", text="Review", handoff="retries")["id"]
    assert (
        api.request_json("GET /api/tasks?to=codex")
        == cli.json("task", "list")
        == [api.request_json(f"GET /api/tasks/{task}")]
    )
    api.request_json("POST /api/tasks/claim", claimant="codex")
    assert "already claimed" in api.request_error(409, "POST /api/tasks/claim", id=task)
    assert api.request_json(f"POST /api/tasks/{task}/release")["status"] == "waiting"
    api.request_json(f"POST /api/tasks/{task}/done", result="Fine")
    assert api.request_json("GET /api/tasks/history") == cli.json("task", "history") != []


def test_rule_api_syncs_promoted_decision(cli, repo, server, stub_classifier):
    api = server.create_local_client()
    cli.json("remember", "Install packages with pnpm only.")
    cli.json("handoff", "save", "retries", "--summary", "Half done", "--decision", "Cap at 30 s")

    assert api.request_json("POST /api/rules/promote", source="retries") == api.request_json("GET /api/rules") != []
    assert api.request_json("POST /api/rules/sync", project="ledger") == [
        {"path": "AGENTS.md", "rules": 1, "changed": True}
    ]
    assert api.request_json("GET /api/rules/check?project=ledger") == {"files": ["AGENTS.md"], "findings": []}


def test_member_cannot_access_server_files(cli, repo, server, stub_classifier):
    (repo / "retry.py").write_text("on the server")
    cli.json("task", "send", "Review")
    server.add_member("root", heir_of="local")
    editor, viewer = server.add_member("ada", "editor", ["ledger"]), server.add_member("bo", "viewer", ["ledger"])

    saved = editor.request_json("POST /api/handoffs", project="ledger", name="work", summary="Mine", files=["retry.py"])

    assert saved["files"] == [{"path": "retry.py", "hash": None, "state": "unknown"}]
    assert "not on this machine" in editor.request_error(404, "POST /api/rules/sync", project="ledger")
    assert viewer.request_json("GET /api/handoffs/resume")["summary"] == "Mine"
    assert "viewer" in viewer.request_error(403, "POST /api/tasks/claim", claimant="person")
    task = editor.request_json("POST /api/tasks/claim", claimant="person")["id"]
    agent = server.create_client(server.issue_token("ada", "agent"))
    assert "already claimed by ada" in agent.request_error(409, f"POST /api/tasks/{task}/done", claimant="person")
    assert server.add_member("cy", "editor").request_json("GET /api/tasks") == []
