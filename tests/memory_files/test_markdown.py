import pytest

from throughline.continuity.rules.service import END_MARKER, START_MARKER
from throughline.memory_files.formats import parse_instructions
from throughline.memory_files.markdown import parse_document
from throughline.privacy.markers import wrap_context


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Notes\n\n- Jobs run on **Celery** here\n", [(3, "Jobs run on Celery here")]),
        ("Jobs run on Celery. Tests use pytest.", [(1, "Jobs run on Celery."), (1, "Tests use pytest.")]),
        ("Jobs run on Celery. It needs Redis.", [(1, "Jobs run on Celery. It needs Redis.")]),
        ("Jobs run on Celery\nTests use pytest\n", [(1, "Jobs run on Celery"), (2, "Tests use pytest")]),
        ("- Jobs run on Celery,\n  with two workers\n", [(1, "Jobs run on Celery, with two workers")]),
        ("Never do this:\n- commit to the main branch\n", [(2, "Never do this: commit to the main branch")]),
        ("## Don't\n- Commit to the main branch\n", [(2, "Don't: Commit to the main branch")]),
        ("## Deployment\n- Vercel only\n", [(2, "Deployment: Vercel only")]),
        ("Jobs run on Celery\n§\nTests use pytest", [(1, "Jobs run on Celery"), (3, "Tests use pytest")]),
        ("---\nglobs: *.ts\n---\nUse named exports.", [(4, "Use named exports.")]),
        ("```\nrun the tests now\n```\n\n| a b c | d |\n|---|---|\n| e f g | h |\n", []),
        (f"{START_MARKER}\n- Always use pnpm\n{END_MARKER}\nTests use pytest.", [(4, "Tests use pytest.")]),
        (wrap_context("- Always use pnpm") + "\nTests use pytest.", [(5, "Tests use pytest.")]),
        ("- Always use pnpm (codex, 2026-03-02, 1a2b3c4d)\n", []),
    ],
)
def test_parse_document_returns_statements_with_line_numbers(text, expected):
    assert [(statement.span.line, statement.text) for statement in parse_document(text).statements] == expected


@pytest.mark.parametrize(
    "field",
    [
        "globs: web/**/*.{ts,tsx}, my-app/*",
        'paths: ["web/**/*.{ts,tsx}", "my-app/*"]',
        'paths:\n  - "web/**/*.{ts,tsx}"\n  - my-app/*',
    ],
)
def test_parse_instructions_returns_path_patterns_of_rule(field):
    document = parse_document(f"---\n{field}\ndescription: Web\n---\nUse named exports.")

    [entry] = parse_instructions("rule.md", {"rule.md": document})

    assert entry.path_patterns == ["web/**/*.{ts,tsx}", "my-app/*"]
