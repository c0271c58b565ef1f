"""The upload route's handling of invalid and unauthorized requests."""

import json
import tracemalloc
from compression import zstd

from tests.support import find_tables_containing
from throughline.sync.nesting import MAX_NESTING_DEPTH
from throughline.sync.protocol import MAX_COMPRESSED_BYTES, MAX_DECOMPRESSED_BYTES

KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
MACHINE = "a" * 16
LEDGER = "https://git.example.com/acme/ledger"


def build_upload(text="Why is the import slow?", header=(), message=(), **fields):
    header_line = {"type": "conversation", "conversation": "c", "tool": "codex", "whole": False, "remote": LEDGER}
    line = {"type": "message", "conversation": "c", "key": "1", "kind": "prompt", "text": text}
    lines = [header_line | dict(header), line | dict(message)]
    return {"machine": MACHINE, "parts": [{"id": MACHINE, "lines": lines}], **fields}


def post_upload(member, body, encoding=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return member.post("/api/push", content=body, headers={"Content-Encoding": encoding} if encoding else {})


def test_oversized_upload_is_rejected_with_bounded_memory(team):
    ana, _ = team
    compressor = zstd.ZstdCompressor()
    bomb = b"".join(compressor.compress(b" " * (1 << 20)) for _ in range(1024)) + compressor.flush()
    tracemalloc.start()
    response = post_upload(ana, bomb, "zstd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (response.status_code, peak < 3 * MAX_DECOMPRESSED_BYTES) == (413, True)
    assert "8,388,608 bytes at most" in post_upload(ana, b" " * (MAX_COMPRESSED_BYTES + 1)).json()["detail"]


def test_malformed_upload_stores_nothing(team, sql):
    ana, _ = team
    valid_body = json.dumps(build_upload()).encode()
    malformed = [
        (b"", None),
        (b"\xff\xfe", None),
        (valid_body[:-5], None),
        (valid_body, "zstd"),
        (valid_body, "gzip"),
        (zstd.compress(valid_body)[:-9], "zstd"),
        (valid_body.replace(b'"key"', b'"x": ' + b"[" * 100_000 + b"]" * 100_000 + b', "key"'), None),
        (build_upload(forgets=[]), None),
        (build_upload(machine="../../etc"), None),
        (build_upload(header={"whole": True}), None),
        (build_upload(header={"tool": None}), None),
        (build_upload(message={"kind": "order"}), None),
        (build_upload(message={"key": None}), None),
    ]
    for body, encoding in malformed:
        assert post_upload(ana, body, encoding).status_code == 422, (str(body)[:200], encoding)
    assert find_tables_containing(sql, "import slow") == []


def test_upload_cannot_bypass_server_side_checks(team, server, sql):
    (ana, ben), outsider = team, server.add_member("eve")

    assert post_upload(ana, build_upload(f"Use {KEY}\0 for it")).json()["messages_added"] == 1
    assert post_upload(ana, build_upload(f"Use {KEY}\0 for it")).json()["messages_added"] == 0
    assert post_upload(outsider, build_upload("Planted by an outsider")).json()["withheld"] == [MACHINE]
    [conversation] = ana.request_json("GET /api/conversations")
    cross_member_upload = build_upload(
        "Ben's own words", tombstones=[{"kind": "title", "id": conversation["id"]}], moved=[conversation["id"]]
    )
    assert post_upload(ben, cross_member_upload).json()["messages_added"] == 1
    post_upload(ben, {"machine": MACHINE, "tombstones": [{"kind": "conversation", "id": conversation["id"]}]})

    assert ana.request_json("GET /api/conversations") == [conversation]
    assert (
        find_tables_containing(sql, KEY)
        == find_tables_containing(sql, "Planted")
        == find_tables_containing(sql, "own words")
        == []
    )


def test_ungranted_project_is_indistinguishable_from_unknown_project(team, server):
    outsider = server.add_member("eve")
    post_upload(team[0], build_upload())
    projects = ["git.example.com/acme/ledger", "git.example.com/acme/unknown"]
    assert outsider.request_json("POST /api/push/hello", machine=MACHINE, projects=projects)["refused"] == projects
    tool_call = {"tool": "codex", "conversation_id": None, "name": "recall", "arguments": {"query": "it"}}
    assert (
        len({outsider.request_error(404, "POST /api/push/tool", project=project, **tool_call) for project in projects})
        == 1
    )
    context = {"cause": "startup", "begun_at": None, "briefed": False, "given": [], "prompt": None}
    outsider.request_error(
        404, "POST /api/push/hook", project=projects[0], tool="codex", conversation_id=None, **context
    )


def test_upload_nesting_limit_counts_brackets_outside_strings_only(team):
    ana, _ = team

    def send_nested(depth):
        body = json.dumps(build_upload(message={"x": 0}))
        return post_upload(ana, body.replace('"x": 0', f'"x": {"[" * depth}{"]" * depth}').encode())

    # A message is at depth 5.
    assert send_nested(MAX_NESTING_DEPTH - 5).status_code == 200
    assert "nested more than 100 levels" in send_nested(MAX_NESTING_DEPTH - 4).json()["detail"]
    assert post_upload(ana, build_upload('\\"[{\\' * 1000)).status_code == 200
