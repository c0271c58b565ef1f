import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import find_tables_containing, run_git
from throughline.continuity.codebase.checkouts import require_checkout
from throughline.continuity.codebase.code_search import search_code
from throughline.db.caller import Caller
from throughline.projects.scope import find_project_at
from throughline.text.validation import estimate_tokens

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def generate_module(function_count):
    return "".join(
        f"def handle_{number}(event):\n    return event.total * {number}\n\n" for number in range(function_count)
    )


@pytest.fixture
def reader(agent):
    return agent("mcp", with_files=True)


def test_read_file_returns_compact_views_of_large_file(cli, repo, reader):
    text = generate_module(760) + "def refund_invoice(invoice):\n    return -invoice.cents\n"
    (repo / "events.py").write_text(text)
    assert estimate_tokens(text) >= 10_000

    outline = reader("read_file", path="events.py")
    assert "1 def handle_0(event)" in outline and "event.total" not in outline
    repeated = reader("read_file", path="events.py")
    assert "not its text" in repeated and estimate_tokens(repeated) <= 200
    assert cli.json("status")["file_memory"]["saved_tokens"] == pytest.approx(
        -estimate_tokens(outline + repeated), abs=3
    )

    fragments = reader("read_file", path="events.py", question="how is an invoice refunded?")
    assert (
        "2281\tdef refund_invoice(invoice):\n2282\t    return -invoice.cents" in fragments
        and estimate_tokens(fragments) < 400
    )
    assert "lines 4-5\n4\tdef handle_1(event):\n5\t" in reader("read_file", path="events.py", lines="4-5")
    assert 8000 < cli.json("status")["file_memory"]["saved_tokens"] < estimate_tokens(text)
    assert text in reader("read_file", path="events.py", whole=True)
    assert cli.json("status")["file_memory"]["saved_tokens"] < 0

    unchanged = reader("read_file", path="events.py")
    assert "unchanged since you read it" in unchanged and "handle_0" in unchanged and estimate_tokens(unchanged) <= 200
    (repo / "events.py").write_text(text.replace("-invoice.cents", "-invoice.pence"))
    assert "-    return -invoice.cents\n+    return -invoice.pence" in reader("read_file", path="events.py")
    assert "tokens saved in 7 reads" in cli("status").out


def test_read_file_reports_unchanged_only_if_context_has_text(cli, repo, home, agent):
    text = generate_module(50)
    (repo / "events.py").write_text(text)
    numbered = [f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1)]
    whole, partial, compacted = (
        home.create_claude_transcript(repo, datetime.now(UTC) - timedelta(minutes=9)) for _ in range(3)
    )
    for transcript, lines in ((whole, numbered), (partial, numbered[:40]), (compacted, numbered)):
        transcript.prompt("Look").call("Read", {"file_path": str(repo / "events.py")}, "\n".join(lines))
    cli.json("ingest")
    compacted.append({"type": "user", "uuid": "c", "isCompactSummary": True, "message": {"content": "So far: read."}})

    def receives_text(transcript):
        return text in agent("claude-code", session=transcript.native_id, with_files=True)(
            "read_file", path="events.py"
        )

    assert [receives_text(transcript) for transcript in (whole, partial, compacted)] == [False, True, True]
    assert not receives_text(compacted)
    assert all(text in agent("mcp", with_files=True)("read_file", path="events.py") for _ in range(2))


def test_read_file_converts_html_to_text(repo, reader):
    page = "<style>p {color: red}</style>\n<h1>Fees</h1>\n<p>Two &amp; a <b>half</b></p><script>track()</script>"
    (repo / "fees.html").write_text(page)
    assert "\n# Fees\nTwo & a half\n</" in reader("read_file", path="fees.html")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_file_decodes_text(repo, reader, encoding):
    (repo / "menu.txt").write_bytes("café\r\ncrème\r\n".encode(encoding))
    assert "(2 lines): whole\ncafé\ncrème\n</" in reader("read_file", path="menu.txt")


def test_file_tools_never_expose_restricted_files(repo, home, reader, sql):
    (home.path / "private").mkdir()
    for path in (home.path / "private/notes.txt", repo / ".env", repo / "build.log", repo / "tracked.log"):
        path.write_text("zebrafish\n" * 200)
    run_git(repo, "add", "tracked.log")
    (repo / ".gitignore").write_text("*.log\n")
    (repo / "notes.txt").symlink_to(home.path / "private/notes.txt")
    (repo / "folder").symlink_to(home.path / "private")
    (repo / ".env-production").write_text("zebrafish\n")
    (repo / "alias.txt").symlink_to(".env")
    (repo / "logo.png").write_bytes(b"\x89PNG\0zebrafish")
    (repo / "settings.py").write_text(f"TOKEN = '{KEY}'\n")
    os.mkfifo(repo / "pipe")
    expected_errors = {
        "outside the project": ["notes.txt", "folder/notes.txt", "../private/notes.txt", "~/private/notes.txt"],
        "not read here": [".env", ".env-production", "alias.txt", "build.log", "tracked.log", ".git/config"],
        "binary file": ["logo.png"],
        "does not exist": ["missing.py", "nul\0.py", "x" * 5000],
        "special file": ["pipe", "."],
    }

    for message, paths in expected_errors.items():
        assert all(message in reader.get_error("read_file", path=path) for path in paths), message
    assert "is not a line range" in reader.get_error("read_file", path="settings.py", lines="7-9")
    assert "Nothing matches" in reader("search_code", query="zebrafish")
    assert KEY not in reader("read_file", path="settings.py") + reader("search_code", query="token")
    assert (
        find_tables_containing(sql, "zebrafish")
        == find_tables_containing(sql, KEY)
        == find_tables_containing(sql, "build.log")
        == []
    )


def test_search_code_reindexes_only_changed_files(repo, workspace):
    (repo / "billing.py").write_text(generate_module(5) + "def refundInvoice(invoice):\n    return -invoice.cents\n")
    (repo / "invoices.md").write_text("An invoice is sent monthly.\n")
    (repo / "events.py").write_text(generate_module(5))

    def run_search(query):
        with workspace.transaction(Caller("cli")) as db:
            results = search_code(db, require_checkout(db, find_project_at(db, repo, create=True).id, repo), query)
        return [hit.path for hit in results.hits], results.indexed

    assert run_search("refund an invoice") == (["billing.py", "invoices.md"], 3)
    os.utime(repo / "events.py")
    assert run_search("refund_invoice") == (["billing.py", "invoices.md"], 0)
    (repo / "billing.py").unlink()
    (repo / "events.py").write_text("def refund(): ...\n")
    assert run_search("refund") == (["events.py"], 1)
    assert run_search("' % c++ --") == ([], 0)
