import pytest

from throughline.staleness.references import Reference, extract_references


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("Routes live in src/api/routes.py.", "path", "src/api/routes.py"),
        ("See /srv/app/docs/setup/ first", "path", "docs/setup"),
        ("Never edit `schema.gen.ts` by hand", "path", "schema.gen.ts"),
        ("Call `db.open_pool()` once", "symbol", "open_pool"),
        ("Wrap pages in ErrorBoundary", "symbol", "ErrorBoundary"),
        ("Run `npm run test:e2e` before a release", "script", "test:e2e"),
        ("Seed the database with `make seed`", "script", "seed"),
        ("We moved from Celery to Dramatiq", "dependency", "dramatiq"),
        ("We replaced moment with dayjs", "dependency", "dayjs"),
        ("Don't use npm, use `@acme/runner`", "dependency", "@acme/runner"),
    ],
)
def test_extract_references_finds_name(text, kind, name):
    assert Reference(kind, name) in extract_references(text, "/srv/app")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("We moved from Celery to Dramatiq", "celery"),
        ("Use Dramatiq instead of Celery", "celery"),
        ("Use Dramatiq, not Celery", "celery"),
        ("Never use lodash", "lodash"),
        ("We deleted scripts/deploy.sh", "scripts/deploy.sh"),
        ("`open_pool` is deprecated", "open_pool"),
        ("The guide is at https://example.com/docs/setup.md", "example.com/docs/setup.md"),
    ],
)
def test_extract_references_omits_rejected_name(text, name):
    assert name not in {reference.name for reference in extract_references(text, "/srv/app")}
