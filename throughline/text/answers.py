"""Restates each answered question of a prompt of origin `answer` as one line."""

import re
from dataclasses import dataclass

from throughline.text.formatting import truncate_text
from throughline.text.sentences import split_sentences, strip_markdown

# A block is the quoted question, the answer, and the quoted description of the selected option if it has one.
_BLOCK = re.compile(r"^(?P<question>(?:>.*\n)+)(?P<answer>[^>\n].*)(?P<description>(?:\n>.*)*)", re.MULTILINE)
_QUOTE_MARKER = re.compile(r"^> ?", re.MULTILINE)
_RECOMMENDATION = re.compile(r"\s*\(recommended\)", re.IGNORECASE)
_MAX_QUESTION_LENGTH, _MAX_TEXT_LENGTH = 200, 400


@dataclass(frozen=True, slots=True)
class AnsweredQuestion:
    """`text` joins the question, the answer and its description. `start:end` is the answer's span in the prompt."""

    text: str
    start: int
    end: int
    # Whether the answer is an option that has a description, rather than free text.
    is_option: bool


def parse_answers(prompt: str) -> list[AnsweredQuestion]:
    """Return the answered questions of `prompt`, in order."""
    answers = []
    for block in _BLOCK.finditer(prompt):
        question, description = (
            strip_markdown(_QUOTE_MARKER.sub("", block[part])) for part in ("question", "description")
        )
        answer = _RECOMMENDATION.sub("", strip_markdown(block["answer"]))
        text = f"{_shorten_question(question)} {answer}" + (f": {description}" if description else "")
        answers.append(
            AnsweredQuestion(truncate_text(text, _MAX_TEXT_LENGTH), *block.span("answer"), bool(description))
        )
    return answers


def _shorten_question(question: str) -> str:
    """Drop the background of a long question, and keep its first interrogative sentence."""
    if len(question) <= _MAX_QUESTION_LENGTH:
        return question
    interrogatives = (sentence.text for sentence in split_sentences(question) if sentence.text.endswith("?"))
    return truncate_text(next(interrogatives, question), _MAX_QUESTION_LENGTH)
