"""The classifier is certain of a wrong label here, so each test shows what the guards allow."""

import pytest

from tests.stub_classifier import StubClassifier
from throughline.memory.reflection.candidates import Statement
from throughline.memory.reflection.labels import label_pairs


def get_label(earlier, later, predicted, earlier_paths=(), later_paths=()):
    classifier = StubClassifier()
    classifier.labels[earlier, later] = predicted
    pair = (
        Statement("a", earlier, "decision", None, paths=earlier_paths),
        Statement("b", later, "decision", None, paths=later_paths),
    )
    return label_pairs(classifier, [pair])[0].label


@pytest.mark.parametrize("predicted", ["change", "conflict", "duplicate"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("We use Redis for the session cache.", "We now use Cloudflare for the image cache."),
        ("We use Redis for the session cache.", "We now use Redis for the image cache."),
        ("We use pytest for backend tests.", "We now use Playwright for browser tests."),
        ("Redis backs the session cache.", "We moved the image cache from Redis to Varnish."),
        ("The billing service runs on Go.", "The search service now runs on Rust."),
        ("module 12 listens on port 13", "module 13 listens on port 14"),
        ("module 7 listens on port 8007", "Because of the proxy outage, module 9 is reached through port 9100"),
        ("The admin panel listens on port 8080.", "The exporter listens on port 9090."),
        ("Staging keeps debug logs.", "We stopped writing verbose debug logs in production."),
        ("Use pnpm for installs.", "Switch to npm for publishing."),
    ],
)
def test_different_subjects_are_compatible(earlier, later, predicted):
    assert get_label(earlier, later, predicted) == "compatible"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("We use Redis for the session cache.", "We now use Memcached for the session cache."),
        ("We use Redis for the session cache.", "We moved the session cache from Redis to Valkey, as it is free."),
        ("We use the Redis cache.", "We now use the Memcached cache."),
        ("module 12 listens on port 8012", "module 12 now listens on port 9000"),
        ("The nightly jobs run on Airflow.", "Airflow is too heavy for 2 jobs, so cron replaces it."),
        ("Logs are kept for 30 days.", "Logs are now kept for 90 days."),
    ],
)
def test_same_subject_is_superseded(earlier, later):
    assert get_label(earlier, later, "change") == "change"


def test_long_statements_with_few_shared_terms_are_compatible():
    earlier = "Invoices are rendered by the reporting worker and archived in cold storage."
    later = "Customers download invoices through signed links, which expire within an hour."

    assert get_label(earlier, later, "conflict") == "compatible"


def test_change_without_shared_term_is_conflict():
    assert get_label("Hosting is on Vercel.", "We migrated to Render.", "change") == "conflict"


@pytest.mark.parametrize("predicted", ["duplicate", "compatible"])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Always use pnpm, never npm.", "Always use npm, never pnpm."),
        ("Use tabs, not spaces.", "Never use tabs; use spaces."),
        ("Use uv instead of pip.", "Use pip instead of uv."),
        ("Prefer composition over inheritance.", "Prefer inheritance over composition."),
        ("Run the linter before the tests.", "Run the tests before the linter."),
        ("Use the cache.", "Don't use the cache."),
    ],
)
def test_reversed_wording_is_conflict(earlier, later, predicted):
    assert get_label(earlier, later, predicted) == "conflict"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Always use pnpm, never npm.", "Install packages with npm and never with pnpm."),
        ("The gateway calls the worker.", "The worker calls the gateway."),
        ("The timeout is 30 seconds.", "Requests time out after 60 seconds."),
        ("Enable telemetry by default.", "Disable telemetry by default."),
        ("Require version >= 3", "Require version <= 3"),
        ("Squash commits when merging.", "Commits are not squashed on merge."),
        ("Releases are tagged.", "Releases are tagged, signed, announced and copied to the mirror."),
        ("Die Tests laufen mit Jest.", "Die Tests laufen mit Vitest."),
    ],
)
def test_different_claims_are_not_merged(earlier, later):
    assert get_label(earlier, later, "duplicate") != "duplicate"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("Always use pnpm, never npm.", "Never use npm; use pnpm."),
        ("Secrets are kept in Vault.", "Vault is where the secrets go."),
        ("The API listens on port 8080.", "Port 8080 is where the API listens."),
    ],
)
def test_paraphrases_are_merged(earlier, later):
    assert get_label(earlier, later, "duplicate") == "duplicate"


@pytest.mark.parametrize(
    ("earlier_paths", "later_paths", "expected"),
    [
        (["apps/web"], ["apps/worker"], "compatible"),
        (["apps/web/src/**"], ["apps/web/test/setup.ts"], "change"),
        (["apps/web"], [], "change"),
        ([], ["apps/web"], "conflict"),
    ],
)
def test_change_supersedes_only_within_its_scope(earlier_paths, later_paths, expected):
    assert get_label("Tests use Vitest.", "Tests now use pytest.", "change", earlier_paths, later_paths) == expected


def test_identical_text_in_different_packages_is_not_merged():
    assert get_label("Use Vitest.", "Use Vitest.", "duplicate", ["apps/web"], ["apps/docs"]) == "compatible"
