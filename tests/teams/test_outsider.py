"""Calls every route, page and MCP tool as a member who knows the IDs and names of data not shared with them."""

import re
from functools import partial
from itertools import groupby

from tests.teams.routes import generate_http_attempts, generate_mcp_attempts
from tests.teams.vault import HIDDEN, LEDGER, QUERY_TERM, VAULT, seed_private_data
from throughline.mcp.dispatch import dispatch_tool_call

PROTECTED_ROWS = """
    SELECT t::text FROM memory_chunks t WHERE owner_id = 'ana'
    UNION ALL SELECT t::text FROM conversations t WHERE owner_id = 'ana'
    UNION ALL SELECT t::text FROM messages t WHERE text ~ %(hidden)s
    UNION ALL SELECT t::text FROM projects t WHERE id = %(vault)s
    UNION ALL SELECT t::text FROM verdicts t WHERE project_id = %(vault)s
    UNION ALL SELECT t::text FROM handoffs t WHERE project_id = %(vault)s
    UNION ALL SELECT t::text FROM tasks t WHERE project_id = %(vault)s
    UNION ALL SELECT t::text FROM assignments t WHERE project_id = %(vault)s
    UNION ALL SELECT t::text FROM grants t UNION ALL SELECT t::text FROM memberships t ORDER BY 1
"""
TIMESTAMP_PATTERN = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]|\d+ \w{3} \d{4}, )\d\d:\d\d[\d:.]*|just now|\w+ (second|minute)s? ago"
)


def generate_requests(team_server, known_values):
    """Yield (route, is_read_only, send), where `send` takes a member's name and returns the response text."""

    def send_http(attempt, member):
        response = team_server.send(member, attempt.send)
        return f"{response.status_code} {response.headers.get('location')} {response.text}"

    def send_mcp(name, arguments, member):
        request = {"name": name, "arguments": arguments, "tool": "codex", "connection": "test"}
        return dispatch_tool_call(team_server.server.workspace, request, owner=member)["text"]

    def send_remote_tool_call(name, arguments, project, member):
        request = {"name": name, "arguments": arguments, "tool": "codex", "project": project, "conversation_id": None}
        return getattr(team_server, member).call("POST /api/push/tool", **request).text

    for project in known_values["project"]:
        for tool, arguments in generate_mcp_attempts(known_values):
            yield f"MCP {tool.name}", tool.read_only, partial(send_mcp, tool.name, arguments | {"project": project})
        for tool, arguments in generate_mcp_attempts(known_values):
            if tool.read_only:
                yield f"Laptop {tool.name}", True, partial(send_remote_tool_call, tool.name, arguments, project)
    for attempt in generate_http_attempts(team_server.server.app, known_values):
        yield attempt.route, attempt.method == "GET", partial(send_http, attempt)


def test_unshared_data_is_isolated_from_outsider_on_every_route(team_server, stub_classifier, sql, home):
    home.write_settings(f'[mcp]\nprojects = ["{LEDGER}", "{VAULT}"]')
    known_values = seed_private_data(team_server, stub_classifier)
    reads, writes = [], []
    for route, is_read_only, send in generate_requests(team_server, known_values):
        (reads if is_read_only else writes).append((route, send))

    # Control: the same requests return the hidden data to a member who may read it.
    matching_routes = {
        route for route, group in groupby(reads, lambda r: r[0]) if any(HIDDEN in send("ana") for _, send in group)
    }
    assert len(matching_routes) > 30 and {"GET /", "GET /api/search", "MCP recall", "Laptop thread"} <= matching_routes

    def collect_read_responses():
        """Send every read request as Bob, after clearing the tool call log that some pages display."""
        sql.execute("TRUNCATE injections, injected, hook_invocations RESTART IDENTITY")
        return [(route, send.args, TIMESTAMP_PATTERN.sub("", send("bob"))) for route, send in reads]

    select_protected_rows = partial(
        sql.execute, PROTECTED_ROWS, {"vault": known_values["ids"]["project"][0], "hidden": HIDDEN}
    )
    before = select_protected_rows().fetchall()
    write_responses = [(route, send.args, send("bob")) for route, send in writes]
    assert select_protected_rows().fetchall() == before
    read_responses = collect_read_responses()
    assert [
        result
        for result in write_responses + read_responses
        if HIDDEN in result[2].lower() or result[2].startswith("50")
    ] == []
    assert any(QUERY_TERM in response and response.startswith("200") for *_, response in read_responses)
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    tool_list = team_server.bob.post(
        "/mcp", json=listing, headers={"accept": "application/json, text/event-stream"}
    ).text
    assert LEDGER in tool_list and "vault" not in tool_list

    # No hit, count or conflict leaks: every response is unchanged once the hidden data is deleted.
    team_server.ana.request_json(
        "POST /api/forget", kind="conversation", id=known_values["ids"]["conversation"][1], yes=True
    )
    team_server.ana.request_json("POST /api/forget", kind="memory", id=known_values["ids"]["memory"][1], yes=True)
    team_server.root.request_json("POST /api/forget", kind="project", id=VAULT, yes=True)
    assert not sql.execute("SELECT FROM messages WHERE text ~ %s", [HIDDEN]).fetchall()
    for before_forget, after_forget in zip(read_responses, collect_read_responses(), strict=True):
        assert before_forget == after_forget
