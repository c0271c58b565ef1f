"""Resolving conflicts, and reviewing, editing and forgetting memories."""

from playwright.sync_api import expect

from tests.support import find_tables_containing
from tests.web.browser.support import press_and_load
from tests.web.story import CELERY, DRAMATIQ, LOW_CONFIDENCE_FACTS, POSTGRES, REDIS, get_memory_status


def test_keyboard_conflict_resolution_is_undoable(page, story, cli):
    page.get_by_role("link", name="Resolve 1 conflict").press("Enter")
    expect(page.locator(".sides mark")).to_have_text([REDIS, POSTGRES])
    expect(page.locator(".conflict")).to_be_focused()
    page.wait_for_load_state()

    press_and_load(page, "l")
    expect(page.get_by_text("No open conflicts")).to_be_visible()
    assert (get_memory_status(cli, story, REDIS), get_memory_status(cli, story, POSTGRES)) == ("superseded", "active")
    press_and_load(page, "u")
    expect(page.locator(".conflict")).to_have_count(1)
    assert get_memory_status(cli, story, REDIS) == "active"


def test_keyboard_bulk_approval_is_undoable(page, story, cli):
    page.goto("/memories?status=proposed&category=fact")
    for key in "xjx":
        page.keyboard.press(key)
    press_and_load(page, "a")
    assert [get_memory_status(cli, story, text) for text in LOW_CONFIDENCE_FACTS] == ["active", "active"]
    press_and_load(page, "u")
    assert [get_memory_status(cli, story, text) for text in LOW_CONFIDENCE_FACTS] == ["proposed", "proposed"]


def test_forget_erases_only_after_confirmation(page, story, sql):
    page.get_by_role("link", name=DRAMATIQ).first.click()
    expect(page.locator(".timeline .claim")).to_have_text([CELERY, DRAMATIQ])
    page.set_viewport_size({"width": 360, "height": 300})
    page.get_by_role("button", name="Forget…").click()
    expect(page.get_by_role("heading", name="Forget this memory?")).to_be_in_viewport()
    expect(page.get_by_role("link", name="Cancel")).to_be_in_viewport()
    expect(page.get_by_text("Its words will be blanked in 1 message.")).to_be_visible()
    assert "memory_chunks" in find_tables_containing(sql, "Dramatiq")

    page.get_by_role("button", name="Forget permanently").click()
    expect(page.get_by_role("status")).to_contain_text("Permanently forgotten.")
    expect(page.get_by_role("link", name=CELERY)).to_be_visible()
    assert find_tables_containing(sql, "Dramatiq") == []


def test_review_shortcut_moves_focus_to_next_row(page):
    page.goto("/memories?status=proposed&category=fact")
    rows = page.locator("main [data-row]")
    expect(rows.locator(".excerpts mark")).to_have_count(2)
    remaining_text = rows.first.locator("a.claim").inner_text()
    page.keyboard.press("j")

    press_and_load(page, "a")

    expect(rows.locator("a.claim")).to_have_text([remaining_text])
    expect(rows).to_be_focused()


def test_typing_after_opening_edit_menu_triggers_no_shortcut(page, story):
    page.goto(f"/memories/{story.memories[DRAMATIQ]}")
    with page.expect_navigation():
        page.get_by_role("button", name="Pin").click()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()

    page.locator("summary", has_text="Edit").click()
    page.keyboard.type("U")

    assert "U" in page.locator(".menu[open] [name=text]").input_value()
