"""Signing in, and the scope of the cookie."""

from urllib.parse import urljoin, urlsplit

from playwright.sync_api import expect

from tests.serving import PASSWORD
from tests.web.browser.support import press_and_load
from throughline.auth.local_token import get_local_token


def test_first_account_replaces_local_owner(page):
    page.goto("/accounts")
    page.get_by_label("Name").fill("ana")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Add account").click()
    page.get_by_role("dialog").get_by_role("button", name="Add account").click()

    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.get_by_label("Name").fill("ana")
    page.get_by_label("Password").fill("not the password")
    press_and_load(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("The name or the password is wrong.")
    page.get_by_label("Password").fill(PASSWORD)
    press_and_load(page, "Enter")
    assert page.url.endswith("/accounts")
    page.goto("/conversations")
    expect(page.get_by_role("link", name="The totals are off.")).to_be_visible()

    page.goto("/account")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.goto("/memories").url.endswith("/sign-in?next=%2Fmemories")


def test_local_cookie_is_not_sent_to_other_loopback_servers(page):
    assert page.context.cookies(page.url)
    assert page.context.cookies(["http://localhost:3000", "http://127.0.0.1:3000", "http://app.localhost:3000"]) == []


def test_member_cookie_is_set_on_a_private_host_that_localhost_redirects_to_again(browser, page, server):
    url = f"http://localhost:{urlsplit(page.url).port}"
    server.add_member("ana")
    with browser.new_context() as context:
        member_page = context.new_page()
        member_page.goto(url)
        member_page.get_by_label("Name").fill("ana")
        member_page.get_by_label("Password").fill(PASSWORD)
        press_and_load(member_page, "Enter")
        home_url = member_page.url

        assert urlsplit(home_url).path == "/"
        assert context.cookies("http://localhost:3000") == []
        assert member_page.goto(url).url == home_url


def test_token_sign_in_authenticates_later_pages_without_a_cookie(browser, page, workspace):
    url = f"http://127.0.0.1:{urlsplit(page.url).port}"
    with browser.new_context(
        http_credentials={"username": "dev", "password": get_local_token(workspace.home)}
    ) as context:
        token_page = context.new_page()
        token_page.goto(f"{url}/sign-in")
        with token_page.expect_navigation(url=f"{url}/"):
            token_page.get_by_role("link", name="Enter the token").click()

        assert token_page.goto(f"{url}/memories").status == 200
        assert {cookie["name"] for cookie in context.cookies()} <= {"throughline_time_zone"}


def test_link_from_another_site_opens_its_target(page, story):
    target_url = urljoin(page.url, f"/conversations/{story.fixing}?show=thinking")
    other_site = page.context.new_page()
    other_site.route(
        "http://localhost/",
        lambda route: route.fulfill(body=f'<a href="{target_url}">Open</a>', content_type="text/html"),
    )
    other_site.goto("http://localhost/")

    other_site.get_by_role("link").click()

    expect(other_site.get_by_role("heading", level=1)).to_have_text("The totals are off.")
    assert other_site.url == target_url
