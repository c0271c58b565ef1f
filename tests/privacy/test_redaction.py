import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evals.redaction_cases import NON_SECRET_TEXTS, generate_secret_cases
from throughline.privacy.redaction import redact_secrets
from throughline.privacy.sanitize import sanitize_text, sanitize_unicode

MASK = re.compile(r"\[redacted:[a-z0-9-]+\]")
SECRET_CASES = list(generate_secret_cases())
# The mask of a private key or of a cookie header covers more than the secret itself.
BLOCK_CASES = [case for case in SECRET_CASES if "PRIVATE" in case[0] or "theme" in case[0]]
VALUE_CASES = [case for case in SECRET_CASES if case not in BLOCK_CASES]
TEXT_FRAGMENTS = [
    *(template.replace("§", secret) for template, secret in SECRET_CASES[::5]),
    *NON_SECRET_TEXTS[::4],
    *("password", "token", "=", ": ", " is ", '"', "\\", "\n", "é", "→", "[redacted:", "]", "a1b2c3d4e5", "@", "|"),
]


@pytest.mark.parametrize(("template", "secret"), VALUE_CASES, ids=range(len(VALUE_CASES)))
def test_clean_masks_only_the_secret(template, secret):
    cleaned = sanitize_text(f"before\n{template.replace('§', secret)}\nafter")

    assert MASK.sub("§", cleaned) == f"before\n{template}\nafter"


@pytest.mark.parametrize(("template", "secret"), BLOCK_CASES, ids=range(len(BLOCK_CASES)))
def test_clean_masks_a_block_that_contains_a_secret(template, secret):
    cleaned = sanitize_text(f"before\n{template.replace('§', secret)}\nafter")

    assert re.fullmatch(rf"before\n(?:(?!{secret}).)+\nafter", cleaned, re.DOTALL)


@pytest.mark.parametrize("text", NON_SECRET_TEXTS)
def test_clean_preserves_text_without_a_secret(text):
    assert sanitize_text(text) == text


def test_mask_names_the_kind_of_secret():
    assert sanitize_text("GITHUB_TOKEN=ghp_" + "a1" * 18) == "GITHUB_TOKEN=[redacted:github-token]"


def test_clean_masks_a_long_secret_completely():
    assert sanitize_text(f"session_token={'aB3/x9' * 500} next") == "session_token=[redacted:token] next"


def test_clean_masks_the_remainder_of_a_partially_masked_value():
    assert "yZ8lR1nA3x" not in sanitize_text("DB_PASSWORD=[redacted:password]<yZ8lR1nA3x")


@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=12))
def test_redact_is_idempotent(fragments):
    redacted = redact_secrets("".join(fragments).encode())

    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize("padding", range(3))
def test_redact_returns_valid_utf8_when_a_value_exceeds_the_length_limit(padding):
    redacted = redact_secrets(f"DB_PASSWORD={'a' * padding}{'密' * 200}".encode())

    assert redacted.decode().startswith("DB_PASSWORD=[redacted:password]")


@pytest.mark.parametrize(
    "partial_match",
    ["token=", 'password="', "mysql ", "://a:", "eyJaaaaaaaa", "-----END PRIVATE KEY-----", "| password | a |\n"],
)
def test_clean_finds_a_secret_after_many_partial_matches(partial_match):
    assert sanitize_text(partial_match * 5000 + "\nthe password is hunter2").endswith("is [redacted:password]")


def test_clean_masks_a_secret_that_contains_nul():
    assert sanitize_text("pass\0word=hun\0ter2") == "password=[redacted:password]"


def test_storable_changes_only_characters_that_postgres_rejects():
    assert sanitize_unicode("a\0b \ud83d 🙂 \ud83d\ude42 password=hunter2") == "ab \ufffd 🙂 🙂 password=hunter2"


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ("Passwort: geheimnis", "geheimnis"),
        ('wachtwoord = "zonnebloem"', "zonnebloem"),
        ("usuario: ana\nsenha: abacaxi\nporta: 22", "abacaxi"),
        ("Server=db;User Id=sa;Password=Winter;", "Winter"),
    ],
)
def test_dictionary_word_assigned_to_password_label_is_masked(text, password):
    assert sanitize_text(text) == text.replace(password, "[redacted:password]")
