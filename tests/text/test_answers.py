from throughline.text.answers import parse_answers


def test_parse_answers_returns_each_answer_with_its_context():
    prompt = "> Which queue?\nSQS (Recommended)\n> No broker to run\n\n> Which region?\nthe nearest one"

    first, second = parse_answers(prompt)

    assert (first.text, first.is_option) == ("Which queue? SQS: No broker to run", True)
    assert (second.text, second.is_option) == ("Which region? the nearest one", False)
    assert prompt[first.start : first.end] == "SQS (Recommended)"


def test_parse_answers_drops_background_of_long_question():
    [answer] = parse_answers(f"> {'The broker is slow. ' * 20}Which queue?\nSQS")

    assert answer.text == "Which queue? SQS"
