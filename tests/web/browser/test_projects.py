"""The forms of the projects page."""

from playwright.sync_api import expect


def test_invalid_form_shows_error_beside_retained_input(page):
    page.goto("/projects")
    page.locator(".menu > summary[aria-label^=Manage]:not([aria-label='Manage ledger'])").first.click()
    name_field = page.locator(".menu[open] [name=name]")
    expect(name_field).to_be_focused()
    name_field.fill("ledger")
    name_field.press("Enter")

    expect(page.locator(".menu[open] label + [role=alert]")).to_contain_text("ledger")
    expect(page.get_by_role("alert").locator("code")).to_have_count(0)
    expect(name_field).to_have_value("ledger")
    expect(name_field).to_have_attribute("aria-invalid", "true")


def test_exclusion_takes_effect_only_after_confirmation(page, sql):
    page.goto("/projects")
    dialog = page.get_by_role("dialog")

    for button_name, expected in (("Cancel", False), ("Exclude", True)):
        page.get_by_label("Manage ledger").click()
        page.get_by_role("button", name="Exclude").click()
        expect(dialog).to_contain_text("are hidden until you include it again")
        dialog.get_by_role("button", name=button_name).click()
        expect(page.get_by_text("excluded", exact=True)).to_have_count(int(expected))
        assert sql.execute("SELECT excluded FROM projects WHERE name = 'ledger'").fetchone() == (expected,)
