"""Dashboard test data: a superseded decision, a conflict, a fix, and text containing HTML."""

from dataclasses import dataclass

from throughline.inference.classifier.service import Finding

CELERY, DRAMATIQ = "We use Celery for jobs.", "We switched to Dramatiq for jobs."
REDIS, POSTGRES = "Sessions are stored in Redis.", "Sessions are stored in Postgres."
LOW_CONFIDENCE_FACTS = ["Invoices are sent on Mondays.", "The ledger closes at midnight."]
HOSTILE = '<img src="/leak" onerror="window.leaked=1"><script>window.leaked=1</script>'
MARKDOWN = f"""**Done.** {HOSTILE} ![chart](/leak.png) [run](javascript:window.leaked=1) [file](/sign-out)

| rows |
|---:|
| 12 |

```python
def total(): return "cents"
```"""


@dataclass
class Story:
    """The ids of the stored test data."""

    # Ids of the conversation with the fix, and of the one with HTML in every field.
    fixing: str
    hostile: str
    # Memory text -> id.
    memories: dict[str, str]


def create_story(home, cli, stub_classifier):
    """Write, ingest and process the test conversations."""
    home.write_settings('[embedding]\nprovider = "none"\n')
    for text in (CELERY, DRAMATIQ, REDIS, POSTGRES):
        stub_classifier.findings[f"Note. {text}"] = [Finding(text, text, "decision", 0.99)]
    stub_classifier.labels |= {(CELERY, DRAMATIQ): "change", (REDIS, POSTGRES): "conflict"}
    stub_classifier.findings[" ".join(LOW_CONFIDENCE_FACTS)] = [
        Finding(text, text, "fact", 0.4) for text in LOW_CONFIDENCE_FACTS
    ]
    home.create_claude_transcript(at="2026-03-02T09:00Z").prompt(f"Note. {CELERY}").reply("Set up.").prompt(
        f"Note. {REDIS}"
    ).reply("Fine.")
    home.create_codex_transcript(at="2026-03-20T09:00Z").prompt(f"Note. {DRAMATIQ}").reply(
        " ".join(LOW_CONFIDENCE_FACTS)
    ).prompt(f"Note. {POSTGRES}")
    fixing = (
        home.create_claude_transcript(at="2026-03-21T09:00Z")
        .prompt("The totals are off.")
        .think("Perhaps it is rounding.")
    )
    fixing.run("pytest", "AssertionError: surcharge total 1204.99 != 1205", 1)
    fixing.reply("The total is off because the multiplier is a float.").edit("quotes.py", "* 1.05", "* 105 // 100")
    fixing.run("pytest", "12 passed").run("cat log", "filler\n" * 3000 + "the last line").reply(MARKDOWN)
    hostile = home.create_claude_transcript(cwd='/srv/code/"><img src=x>', at="2026-03-22T09:00Z")
    hostile.prompt(f"{HOSTILE}\n\nRemember this: {HOSTILE}").think(HOSTILE).run(
        f"make {HOSTILE}", f"Error: {HOSTILE}", 1
    )
    hostile.edit(HOSTILE, "a", HOSTILE).run(f"make {HOSTILE}", "ok").reply(f"```{HOSTILE}\n{HOSTILE}\n```\n{MARKDOWN}")
    cli.json("ingest")
    assert cli.json("process")["problems"] == []
    memories = {memory["text"]: memory["id"] for memory in cli.json("memory", "list", "--status", "any")}
    return Story(*(cli.json("show", session.native_id)["id"] for session in (fixing, hostile)), memories)


def get_memory_status(cli, story, text):
    """Return the status of the memory with `text`."""
    return cli.json("memory", "show", story.memories[text])["status"]
