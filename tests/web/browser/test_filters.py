"""Filters, time zones and the reports that use them."""

import json

from playwright.sync_api import expect


def test_dropdowns_list_stored_names_verbatim(page, home, cli):
    home.create_claude_transcript(cwd="/srv/code/shop_api").prompt("Hello")
    records = [
        {"type": "conversation", "conversation": "trip", "tool": "chatgpt"},
        {
            "type": "message",
            "conversation": "trip",
            "kind": "prompt",
            "text": "Plan a trip.",
            "at": "2026-03-02T09:00Z",
        },
    ]
    (export_path := home.path / "export.jsonl").write_text("\n".join(map(json.dumps, records)))
    cli.json("ingest")
    cli.json("ingest", str(export_path))

    page.goto("/tasks")
    assert "shop_api" in page.locator("[name=belongs_to] option").all_text_contents()
    # The imported conversation has no project.
    page.goto("/conversations")
    with page.expect_navigation():
        page.get_by_label("Tool").select_option("chatgpt")
    expect(page.locator("main a.claim")).to_have_text(["Plan a trip."])


def test_date_menu_applies_custom_range(page):
    page.goto("/conversations")
    page.locator(".date-menu > summary").click()
    for label in ("From", "To"):
        page.get_by_label(label, exact=True).fill("2026-03-20")

    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()

    # The conversation started at 09:00 UTC on 21 March, which is 20 March in Honolulu.
    expect(page.locator("main a.claim")).to_have_text(["The totals are off."])


def test_usage_chart_groups_days_in_browser_time_zone(page):
    page.goto("/usage?since=2026-03-20&until=2026-03-20")

    expect(page.locator(".chart rect title")).to_contain_text(["20 Mar, claude-code"])


def test_cost_column_fits_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 2000})
    for path in ("/usage", "/friction"):
        page.goto(path)
        expect(page.get_by_role("columnheader", name="Cost").first).to_be_in_viewport()


def test_home_page_loads_friction_summary(page, home, cli):
    for task in ("Fix the totals", "Round the tax", "Rename the module"):
        home.create_codex_transcript().prompt(task).run("python check.py", "bash: python: command not found", 127)
    cli.json("ingest")

    page.goto("/?project=ledger")

    expect(page.locator("#friction-summary")).to_contain_text("python check.py")
