"""Browser fixtures. Any script error, refused resource or request to another host fails a test."""

import os
import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests.web.story import create_story
from throughline.auth.local_token import create_one_time_link

# A full browser renders its own interface for each context, which doubles the time of these tests.
BROWSER_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    """Not session-scoped: Playwright occupies the main thread's event loop, which other tests need."""
    executable = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if not executable:
        abort_test = pytest.fail if os.environ.get("PYTEST_NEEDS_BROWSER") else pytest.skip
        abort_test("These tests need Chromium. On Debian: apt-get install chromium-headless-shell")
    with sync_playwright() as playwright:
        loopback_only_flag = (
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost"
        )
        chromium = playwright.chromium.launch(executable_path=executable, args=[loopback_only_flag])
        yield chromium
        chromium.close()


@pytest.fixture
def story(browser, home, cli, stub_classifier):
    return create_story(home, cli, stub_classifier)


@pytest.fixture
def page(browser, story, server, workspace):
    """Signed in by the one-time link, and on the home page."""
    listener = socket.create_server(("127.0.0.1", 0))
    link = create_one_time_link(workspace.home, f"http://127.0.0.1:{listener.getsockname()[1]}")
    url = link.partition("/enter")[0]
    http_server = uvicorn.Server(uvicorn.Config(server.app, log_config=None, ws="none"))
    thread = threading.Thread(target=http_server.run, args=([listener],))
    thread.start()
    errors = []
    try:
        with browser.new_context(base_url=url, timezone_id="Pacific/Honolulu") as context:
            page = context.new_page()
            page.on("pageerror", errors.append)
            page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
            page.on(
                "request",
                lambda request: (
                    (request.url.startswith(url) and "/leak" not in request.url) or errors.append(request.url)
                ),
            )
            page.goto(link)
            yield page
    finally:
        http_server.should_exit = True
        thread.join()
    assert errors == []
