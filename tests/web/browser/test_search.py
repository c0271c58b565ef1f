"""The search palette, the search page and Ask."""

import threading

from playwright.sync_api import expect

from tests.web.browser.support import press_and_load
from tests.web.story import DRAMATIQ, POSTGRES


def test_palette_hit_opens_at_matching_message(page, story):
    page.keyboard.press("Control+k")
    page.keyboard.type("celery")
    results = page.locator("#palette-results a.claim")
    expect(results.first).to_have_text(DRAMATIQ)
    expect(page.locator("#palette-results mark").first).to_have_text("Celery")

    page.locator("#palette [name=q][type=search]").fill("surcharge")
    expect(results).to_contain_text(["fixed by", "The totals are off."])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    press_and_load(page, "Enter")
    expect(page.locator(".target")).to_be_in_viewport()
    expect(page.locator(".target").get_by_text("surcharge total 1204.99")).to_be_visible()
    assert page.evaluate("[...CSS.highlights.get('match')].map(String)") == ["surcharge"]


def test_search_form_submits_filters(page):
    page.goto("/search?q=sessions")
    page.get_by_label("Tool").select_option("codex")
    expect(page.locator("#results .tool")).to_have_text(["codex", "codex"])
    assert page.url.endswith("/search?q=sessions&tool=codex")
    page.get_by_role("button", name="Ask for an answer").click()
    expect(page.locator(".sources")).to_contain_text(POSTGRES)
    assert set(page.locator(".sources .tool").all_inner_texts()) == {"codex"}

    with page.expect_navigation():
        page.locator(".sources a.claim").first.click()
    page.go_back()
    expect(page.locator(".sources")).to_contain_text(POSTGRES)


def test_pending_answer_appears_when_model_responds(page, model, configure):
    configure("ask")
    released = threading.Event()
    model.answer = lambda _: released.wait(30) and {"statements": [{"text": "In Postgres.", "sources": [1]}]}
    page.goto("/search?q=sessions")
    page.get_by_role("button", name="Ask for an answer").click()
    expect(page.get_by_text("is writing an answer")).to_be_visible()

    released.set()

    expect(page.locator(".answer")).to_have_text("In Postgres. [1]")


def test_project_picker_keeps_query_typed_after_page_load(page):
    page.goto("/search?q=celery")
    page.get_by_role("searchbox", name="Search").fill("sessions")
    page.wait_for_url("**/search?q=sessions")
    page.locator(".picker > summary").click()

    with page.expect_navigation():
        page.locator(".picker").get_by_role("link", name="ledger").click()

    assert page.url.endswith("/search?q=sessions&project=ledger")
