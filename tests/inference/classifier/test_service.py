import pytest

from throughline.inference.classifier.service import ACTIVE_CONFIDENCE, WEIGHTS_DIRECTORY, Turn, load_classifier

RULE = "Never push straight to the release branch, every change needs a reviewed pull request."
FIX = "The duplicate invoices came from the retry job running on both replicas, and a row lock in billing.py fixed it."


def read_turn(role, text, previous=None):
    return load_classifier().read([Turn(role, text, previous)])[0]


def read_active_texts(role, text, previous=None):
    return [finding.text for finding in read_turn(role, text, previous) if finding.confidence >= ACTIVE_CONFIDENCE]


def test_read_separates_rule_from_task():
    (finding,) = read_turn("user", f"Rerun the linter on this file.\n\n- Also, **never** {RULE[6:]}")

    assert (finding.category, finding.text) == ("rule", f"never {RULE[6:]}")
    assert finding.confidence >= ACTIVE_CONFIDENCE


def test_read_preserves_markup_in_quote():
    (finding,) = read_turn("user", f"Rerun the linter on this file.\n\n- Also, **never** {RULE[6:]}")

    assert finding.quote == f"Also, **never** {RULE[6:]}"


@pytest.mark.parametrize(
    "rule",
    [
        "Always indent Python files with tabs.",
        "Never commit directly to the staging branch.",
        "we still run the linter before every commit in this repo, don't ever skip it",
    ],
)
def test_read_activates_plain_rule(rule):
    assert read_active_texts("user", rule) == [rule]


@pytest.mark.parametrize(
    "text",
    [
        "Already up to date.",
        "always do that from now on",
        "the cancel button should be on the left",
        "/plan build the shop with Next.js",
        "fine, commit and push, I do the release",
    ],
)
def test_read_does_not_activate_task_or_context_dependent_text(text):
    assert read_active_texts("user", text) == []


def test_read_only_proposes_agent_statement():
    (finding,) = read_turn("assistant", f"All 31 tests pass.\n\n{FIX}\n\nLet me know if you want a changelog entry.")

    assert (finding.category, finding.text) == ("fix", FIX)
    assert finding.confidence < ACTIVE_CONFIDENCE


@pytest.mark.parametrize(
    ("role", "text"),
    [
        ("user", "can you rename this variable and run the tests?"),
        ("user", "Should we move the sessions to Redis?"),
        ("user", f"what does this mean\n```\n{RULE}\n```"),
        ("user", f"what does this mean\n> {RULE}"),
        ("user", f"<pasted-page>\n{RULE}\n</pasted-page>"),
        ("user", f"2031-04-02 10:11:12 WARN {RULE}"),
        ("user", "example.com/shop/internal/cart 1.204s"),
        ("assistant", "I updated the README and pushed the branch."),
        ("user", ""),
        pytest.param("user", "lorem " * 300_000, id="huge"),
    ],
)
def test_read_ignores_turn_without_statement(role, text):
    assert read_turn(role, text) == []


def test_read_assigns_no_rule_or_preference_to_agent():
    findings = read_turn("assistant", f"{RULE} I prefer small commits with plain subjects in all of my repositories.")

    assert not {finding.category for finding in findings} & {"rule", "preference"}


def test_read_activates_answered_design_question_but_not_workflow_question():
    design = "> Which database should store the orders?\nPostgreSQL\n> Relational, and already used for billing"
    workflow = "> The plan is written. What next?\nStart implementing\n> Begin with the first phase"

    assert read_active_texts("answer", f"{design}\n\n{workflow}") == [
        "Which database should store the orders? PostgreSQL: Relational, and already used for billing"
    ]


PROPOSAL = "I suggest we store uploaded photos in S3 instead of on the web server's disk."


def test_read_takes_text_of_accepted_proposal_from_previous_turn():
    (finding,) = read_turn("user", "yes, go with that", f"The disk is nearly full. {PROPOSAL} Shall I go ahead?")

    assert (finding.text, finding.quote, finding.previous_quote) == (PROPOSAL, "yes, go with that", PROPOSAL)


@pytest.mark.parametrize(
    ("prompt", "previous"),
    [
        ("no, leave it for now", PROPOSAL),
        ("yes", "The change is ready. Shall I run the tests?"),
        ("the footer overlaps on mobile", "Replaced Moment with Luxon across the app."),
    ],
)
def test_read_ignores_prompt_that_accepts_no_lasting_proposal(prompt, previous):
    assert read_turn("user", prompt, previous) == []


def test_read_joins_sentences_of_one_statement():
    text = "We tried WebSockets for the live scores and gave up. They kept being dropped by the stadium's proxy."

    assert [finding.text for finding in read_turn("user", text)] == [text]


def test_read_splits_list_of_independent_choices():
    texts = read_active_texts("user", "the database is postgres, sessions are in redis")

    assert texts == ["the database is postgres", "sessions are in redis"]


def test_read_does_not_split_transition():
    text = "we dropped mysql, everything is postgres now"

    assert read_active_texts("user", text) == [text]


def test_results_are_independent_of_batch():
    turns = [Turn("user", RULE), Turn("assistant", FIX), Turn("user", "thanks")]
    pairs = [(RULE, FIX), ("The API listens on port 8080.", "The API listens on port 9090.")]
    classifier = load_classifier()

    assert classifier.read(turns) == [classifier.read([turn])[0] for turn in turns]
    assert classifier.judge(pairs) == [classifier.judge([pair])[0] for pair in pairs]


@pytest.mark.parametrize(
    ("later", "label"),
    [
        ("Orders are stored in MongoDB.", "conflict"),
        ("We moved the orders off Postgres, they are in DynamoDB now.", "change"),
        ("Postgres is the database for orders.", "duplicate"),
        ("Product pages are cached in Redis.", "compatible"),
    ],
)
def test_judge_distinguishes_relations(later, label):
    (judgement,) = load_classifier().judge([("Orders are stored in Postgres.", later)])

    assert judgement.label == label
    assert sum(judgement.probabilities.values()) == pytest.approx(1, abs=1e-4)


def test_weights_stay_under_40_megabytes():
    assert 0 < sum(file.stat().st_size for file in WEIGHTS_DIRECTORY.iterdir()) <= 40_000_000


def test_read_takes_the_option_that_the_user_chose():
    reply = f"Options:\n1. We keep uploaded photos on the web server's disk and add a volume.\n2. {PROPOSAL}"

    assert [finding.text for finding in read_turn("user", "1", reply)] == [
        "We keep uploaded photos on the web server's disk and add a volume."
    ]
