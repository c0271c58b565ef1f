"""Reading a conversation: rendering, matches and scroll position."""

from playwright.sync_api import expect

from tests.web.browser.support import press_and_load
from tests.web.story import HOSTILE


def test_transcript_page_renders_messages_safely(page, story):
    page.goto(f"/conversations/{story.fixing}")
    reply, steps = page.locator(".reply").last, page.locator(".step")
    expect(reply.locator("strong")).to_have_text("Done.")
    expect(reply.locator("pre .k").first).to_have_text("def")
    expect(reply).to_contain_text(HOSTILE)
    expect(reply.locator("img, script, .prose a[href]")).to_have_count(0)
    # 09:00 UTC is the evening before in Honolulu.
    expect(page.locator(".heading time")).to_have_text("20 Mar 2026, 23:00")
    expect(page.locator(".command pre")).to_contain_text("claude --resume")
    expect(steps.locator(".badge")).to_have_text(["✕ exit 1", "✓ ok", "✓ ok"])
    expect(steps.locator(".diff .added")).to_be_hidden()
    steps.nth(1).locator("summary").click()
    expect(steps.locator(".diff .added")).to_be_visible()

    steps.last.locator("summary").click()
    expect(steps.last).not_to_contain_text("the last line")
    page.get_by_role("link", name="Show full message").click()
    expect(steps.last).to_contain_text("the last line")
    expect(page.get_by_text("Perhaps it is rounding.")).to_have_count(0)
    page.get_by_label("Thinking").click()
    expect(page.get_by_text("Perhaps it is rounding.").first).to_be_attached()

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/conflicts", "/memories", "/audit", f"/conversations/{story.hostile}?show=thinking"):
        page.goto(path)
        assert page.evaluate("[window.leaked, document.documentElement.scrollWidth <= innerWidth]") == [None, True], (
            path
        )


def test_match_late_in_long_output_is_scrolled_into_view(page, story, cli):
    message = next(item for item in cli.json("show", story.fixing)["messages"] if item["text"].startswith("filler"))

    page.goto(f"/conversations/{story.fixing}?message={message['id']}&mark=last+line#m-{message['id']}")

    assert page.evaluate("""() => {
        const [range] = CSS.highlights.get("match");
        const { x, y } = range.getBoundingClientRect();
        return document.elementFromPoint(x + 2, y + 2) === range.startContainer.parentElement;
    }""")


def test_back_restores_scroll_position_within_expanded_step(page, story):
    page.set_viewport_size({"width": 1200, "height": 400})
    page.goto(f"/conversations/{story.fixing}")
    page.locator(".step > summary").last.click()
    page.locator(".reply").last.scroll_into_view_if_needed()
    scroll_position = page.evaluate("scrollY")
    with page.expect_navigation():
        page.get_by_role("link", name="Memories").click()

    page.go_back()

    expect(page.locator(".step").last).to_have_attribute("open", "")
    assert page.evaluate("scrollY") == scroll_position > 400


def test_find_highlights_match_ignoring_case(page, story):
    page.goto(f"/conversations/{story.fixing}")
    page.keyboard.press("f")
    page.keyboard.type("LAST line")

    press_and_load(page, "Enter")

    expect(page.locator("#match-count")).to_have_text("1 of 1 message")
    assert page.evaluate("[...CSS.highlights.get('match')].map(String)") == ["last line"]
    with page.expect_navigation():
        page.get_by_label("Thinking").click()
    expect(page.locator("#match-count")).to_have_text("1 of 1 message")
