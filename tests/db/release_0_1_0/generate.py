"""Generates this directory's fixtures with release 0.1.0 (commit dad6fdd, schema 0001). All data is invented.

Never regenerate them with later code. In a checkout of that commit, after `make install`:

    env -i HOME="$(mktemp -d)" PATH="$PWD/.venv/bin:/usr/bin:/bin" LANG=C.UTF-8 PYTHONPATH=. python THIS_FILE

- workspace.backup: the output of `throughline backup`, which is a pg_dump archive of the whole database.
- export.jsonl: the output of `throughline export`.
- expected.json: the JSON output of each command in READ_COMMANDS, each table's row count, and a member's token.
"""

import json
import subprocess
from pathlib import Path

from evals.transcripts import ClaudeCodeTranscript, CodexTranscript
from throughline.db.caller import create_system_caller
from throughline.db.workspace import Workspace

OUTPUT_DIRECTORY = Path(__file__).parent
LEDGER, STOREFRONT, PAYROLL = "/srv/code/ledger", "/srv/code/storefront", "/srv/code/payroll"
PASSWORD = "correct horse battery"
READ_COMMANDS = [
    "conversations --all",
    "memory list --all --status any",
    "conflicts list --all --state any",
    "handoff list --all",
    "task list --all",
    "projects list",
    "usage --all",
    "accounts list",
    "teams list",
    "roles assignments --all",
    "templates list",
    "audit --limit 1000",
]


def run_command(*arguments, stdin=""):
    command = ["throughline", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout)


def find_memory_id(text):
    return next(it["id"] for it in run_command("memory", "list", "--all", "--status", "any") if text in it["text"])


def write_transcripts(home):
    first = ClaudeCodeTranscript(home, LEDGER, "2026-03-02T09:00:00Z")
    first.prompt("We decided to use Celery for background jobs.").think("Check the importer.").reply("Understood.")
    first.prompt("Why does the importer skip rows?\tСПАСИБО 🦓").run("pytest", "KeyError: 'amount'\n1 failed", 1)
    first.edit(f"{LEDGER}/importer.py", "rows[2:]", "rows[1:]").run("pytest", "4 passed").reply(
        "The header was skipped."
    )
    first.fork().prompt("Profile the importer as well.").reply("Parsing dates takes most of the time.")
    second = CodexTranscript(home, LEDGER, "2026-03-09T09:00:00Z")
    second.prompt("Drop Celery, we are switching to Dramatiq for background jobs.").reply("Done.")
    for day, tool, seconds in ((10, ClaudeCodeTranscript, 30), (11, CodexTranscript, 90)):
        transcript = tool(home, STOREFRONT, f"2026-03-{day}T09:00:00Z")
        transcript.prompt(f"The checkout request timeout is {seconds} seconds.").reply("Noted.")
    ClaudeCodeTranscript(home, PAYROLL, "2026-03-12T09:00:00Z").prompt("Explain the payslip layout.").reply("It is A4.")
    forgotten = ClaudeCodeTranscript(home, LEDGER, "2026-03-13T09:00:00Z", "forgotten-conversation")
    forgotten.prompt("Explain the walrus migration.").reply("It has three steps.")


def write_memories(workspace):
    def add_memory(text, *options):
        run_command("remember", text, "--project", LEDGER, *options)

    add_memory("Always run the linter before committing.", "--category", "rule", "--tag", "ci", "--body", "CI is slow.")
    run_command("memory", "pin", find_memory_id("linter"))
    add_memory("I prefer short commit subjects.", "--category", "preference", "--personal")
    add_memory("We use Dramatiq for background jobs.", "--category", "decision")
    add_memory("Invoices are stored as XML.")
    run_command("memory", "retract", find_memory_id("XML"))
    add_memory("Reports are built nightly.")
    run_command("memory", "edit", find_memory_id("nightly"), "Reports are built hourly.")
    add_memory("The staging host is called narwhal.")
    run_command("forget", "memory", find_memory_id("narwhal"), "--yes")
    add_memory("The release branch is frozen.")
    add_memory("Never edit generated clients.", "--category", "rule")
    # No command sets an expiry time or writes as an agent.
    with workspace.transaction(create_system_caller("cli")) as db:
        db.execute("UPDATE memory_chunks SET expires_at = now(), reflected_in = NULL WHERE text LIKE '%frozen%'")
        db.execute("UPDATE memory_chunks SET author = 'agent', status = 'proposed' WHERE text LIKE '%generated%'")
    run_command("reflect")
    conflict = run_command("conflicts", "list", "--project", STOREFRONT, "--state", "any")[0]
    run_command("conflicts", "resolve", conflict["id"], "--keep", "earlier", "--note", "Measured in production.")


def write_team_records():
    project = ("--project", LEDGER)
    run_command("handoff", "save", "importer", "--summary", "Rows import.", "--open", "Profile it.", *project)
    run_command("task", "send", "Review the importer.", "--to", "codex", "--handoff", "importer", *project)
    run_command("roles", "save", "reviewer", "Read every diff.")
    run_command("roles", "assign", "reviewer", "codex", *project)
    run_command("templates", "save", "pair", "reviewer=codex")
    run_command("accounts", "add", "ada", "--heir-of", "local", stdin=PASSWORD)
    run_command("accounts", "add", "bob", "--level", "editor", stdin=PASSWORD)
    run_command("teams", "add", "finance")
    run_command("teams", "join", "finance", "bob")
    run_command("teams", "grant", "finance", "ledger")


def generate_fixtures():
    workspace = Workspace.from_environment()
    write_transcripts(Path.home())
    run_command("ingest")
    run_command("process")
    run_command("forget", "conversation", "forgotten-conversation", "--yes")
    run_command("projects", "exclude", "payroll")
    write_memories(workspace)
    write_team_records()
    token = run_command("tokens", "add", "bob", "laptop")["token"]
    outputs = {command: run_command(*command.split()) for command in READ_COMMANDS}
    with workspace.connect() as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1").fetchall()
        row_counts = {table: connection.execute(f"TABLE {table}").rowcount for (table,) in tables}
    expected = {"token": token, "row_counts": row_counts, "outputs": outputs}
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
    run_command("export", "--all", "--output", OUTPUT_DIRECTORY / "export.jsonl", "--force")
    run_command("backup", OUTPUT_DIRECTORY / "workspace.backup", "--force")


if __name__ == "__main__":
    try:
        generate_fixtures()
    finally:
        run_command("stop")
