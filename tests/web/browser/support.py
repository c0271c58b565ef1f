"""Helpers for the browser tests."""


def press_and_load(page, key):
    """Press `key`, and wait for the navigation that it causes."""
    with page.expect_navigation():
        page.keyboard.press(key)
