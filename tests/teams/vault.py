"""Test data that Bob must not see: the project `vault`, and Ana's private data in `ledger`."""

LEDGER, VAULT = "github.com/acme/ledger", "github.com/acme/vault"
# Requests contain `QUERY_TERM`. `HIDDEN` is only stored, so a response that contains it has read stored data.
QUERY_TERM, HIDDEN = "quokka", "zanzibar"
EARLIER, LATER = f"The {QUERY_TERM} keys are kept in {HIDDEN}.", f"The {QUERY_TERM} keys are kept far from {HIDDEN}."


def seed_private_data(team_server, stub_classifier):
    """Store the private data, and return the parameter values that refer to it."""
    root, ana = team_server.root, team_server.ana
    root.request_json(f"PUT /api/teams/ana/projects?project={VAULT}")
    stub_classifier.labels[EARLIER, LATER] = "conflict"
    shared = team_server.ingest_as(
        "ana", _append_fix_session(team_server.create_transcript("vault").prompt(f"Remember this: {EARLIER}"))
    )
    team_server.ingest_as(
        "ana", team_server.create_transcript("vault", "03-09", "codex").prompt(f"Remember this: {LATER}")
    )
    private = team_server.ingest_as("ana", _append_fix_session(team_server.create_transcript("ledger")))
    team_server.ingest_as(
        "bob", team_server.create_transcript("ledger").prompt(f"Remember this: The {QUERY_TERM} is our mascot.")
    )
    root.request_json("POST /api/process")
    # Its fix is extracted as a memory, which would be shared with the project's members.
    team_server.sql.execute("DELETE FROM memory_chunks WHERE conversation_id = %s", [private])
    ana.request_json(f"POST /api/conversations/{shared}/share")
    (conflict,) = ana.request_json("GET /api/conflicts")
    personal = ana.request_json(
        "POST /api/memories", text=f"I fly my {QUERY_TERM} to {HIDDEN}.", project="ledger", personal=True
    )
    ana.request_json(
        "POST /api/memories", text=f"Always feed the {QUERY_TERM} in {HIDDEN}.", project="vault", category="rule"
    )
    handoff = ana.request_json(
        "POST /api/handoffs", project="vault", name=QUERY_TERM, summary=f"The {QUERY_TERM} left {HIDDEN}."
    )
    task = ana.request_json(
        "POST /api/tasks", project="vault", text=f"Fetch the {QUERY_TERM} from {HIDDEN}.", handoff=QUERY_TERM
    )
    root.request_json(f"PUT /api/roles/{QUERY_TERM}", instructions="Keep watch.")
    ana.request_json(f"PUT /api/assignments/{QUERY_TERM}/codex?project=vault")
    ids = {
        "conversation": [shared, private],
        "message": [
            ana.request_json(f"GET /api/conversations/{conversation_id}")["messages"][0]["id"]
            for conversation_id in (shared, private)
        ],
        "memory": [conflict["earlier"]["id"], personal["id"]],
        "conflict": [conflict["id"]],
        "handoff": [handoff["id"]],
        "task": [task["id"]],
        "project": [handoff["project_id"]],
    }
    return {
        "ids": ids,
        "project": [VAULT, LEDGER],
        "earlier_id": [conflict["earlier"]["id"]],
        "later_id": [conflict["later"]["id"]],
        "machine": ["0" * 16],
        "cause": ["startup"],
        "category": ["decision"],
        "keep": ["later"],
        "outcome": ["done"],
        **dict.fromkeys(["status", "state"], ("any",)),
        **dict.fromkeys(["tool", "assignee"], ("codex",)),
        **dict.fromkeys(["path", "file"], (f"{QUERY_TERM}.py",)),
        **dict.fromkeys(["q", "query", "question", "name", "text", "summary"], (QUERY_TERM,)),
    }


def _append_fix_session(transcript):
    return (
        transcript.prompt(f"Why does the {QUERY_TERM} test fail in {HIDDEN}?")
        .run(f"pytest {QUERY_TERM}.py --site {HIDDEN}", f"KeyError: {QUERY_TERM} is not in {HIDDEN}", 1)
        .edit(f"{transcript.cwd}/{QUERY_TERM}.py", "site = None", f"site = '{HIDDEN}'")
        .run(f"pytest {QUERY_TERM}.py --site {HIDDEN}", "1 passed")
        .reply(f"The {QUERY_TERM} had no site, so I set it to {HIDDEN}.")
    )
