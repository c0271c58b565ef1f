"""Validators that distinguish a secret from source code, a placeholder or a word in the same position.

Each takes one match of a rule and returns the spans to mask.
"""

import re

from throughline.privacy.secret_blocks import validate_indented_value
from throughline.privacy.secret_labels import Sensitivity, classify_name
from throughline.privacy.value_heuristics import (
    is_common_word,
    is_expression,
    is_hash_or_uuid,
    is_message,
    is_password_like,
    is_placeholder,
    is_random,
)
from throughline.privacy.value_parsing import Candidate, Span, Value, parse_value

_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_NAME = re.compile(rb"[\w.-]{0,80}(?: (?i:key))?")
_TOKEN = re.compile(rb"[\w+/=!@#$%^&*~:|.-]+")
_LINE_END = re.compile(rb"""[ \t]*(?:$|[\r\n#]|\\[nr])""")
_CLAUSE_END = re.compile(rb"""$|[\r\n.,;!)"]|\\n| (?:and|but|if|for|on|btw|so|now|-)\s""")
_INDENTED_VALUE = re.compile(rb"(?:[|>][+-]?\d?)? {0,8}(?:\r?\n|\\n)")
_PASSPHRASE = re.compile(rb"[a-z]{3,12}(?: [a-z]{3,12}){3,7}(?=\r?\n|$)")
_DECLARATION = re.compile(rb"\b(?:const|let|var|val|final|pub|readonly|return|def|func|fn)\b|\b(?:self|this)\.")
_CONDITION = re.compile(rb"(?i)\b(?:if|when|whether|unless|until|ensure|sure|a|each|every)\b(?: \w+){0,3} $")
_LABEL_AND_COLON = re.compile(rb"\w+: ")
# After a preposition, a word names where or how a password is kept.
_PREPOSITION = re.compile(r"(?: (?:in|im|en|em|dans|via|mit|avec|con|com|в|на|с|через)|在|用|通过) ?$".encode())
_ASCII_WORD = re.compile(rb"[!-~]+")
_SENTENCE_END = re.compile(r"\n|\\n|[.!?] |。".encode())


def accept_match(candidate: Candidate) -> list[Span]:
    """Return the matched group unconditionally, for a format that only secrets have."""
    return [(candidate.start, candidate.end)]


def validate_random_match(candidate: Candidate) -> list[Span]:
    """Return the matched group if it is random."""
    content = candidate.text[candidate.start : candidate.end].rstrip(b".")
    return [(candidate.start, candidate.start + len(content))] if len(content) >= 8 and is_random(content) else []


def validate_authorization(candidate: Candidate) -> list[Span]:
    """Return the credential of an Authorization header."""
    content = candidate.text[candidate.start : candidate.end].rstrip(b".")
    is_secret = is_password_like(content) or len(content) >= 20 or re.search(rb"[\d=]", content)
    return [(candidate.start, candidate.start + len(content))] if is_secret and not is_placeholder(content) else []


def validate_embedded_password(candidate: Candidate) -> list[Span]:
    """Return the password in a URL or DSN."""
    return [] if is_placeholder(candidate.text[candidate.start : candidate.end]) else accept_match(candidate)


def validate_user_option(candidate: Candidate) -> list[Span]:
    """Return the password in `-u name:password`, but not a container's `-u user:group` or `-u host:port`."""
    text, match_start, start, end = candidate
    is_credential = b"curl" in text[max(0, match_start - 200) : match_start] or is_password_like(text[start:end])
    return validate_embedded_password(candidate) if is_credential and not text.startswith(b"//", start) else []


def validate_cookies(candidate: Candidate) -> list[Span]:
    """Return the values in a cookie header, without its attributes."""
    header = candidate.text[candidate.start : candidate.end]
    content = re.split(rb"(?i); ?(?:path|domain|expires|max-age|samesite)=", header, maxsplit=1)[0]
    is_secret = len(content) >= 8 and not is_placeholder(content)
    return [(candidate.start, candidate.start + len(content))] if is_secret else []


def validate_pgpass_entry(candidate: Candidate) -> list[Span]:
    """Return the last field of a .pgpass line, but not of an ARN or an IPv6 address."""
    value = parse_value(candidate.text, candidate.start)
    host = candidate.get_line_prefix(candidate.match_start).rpartition(b" ")[2]
    is_last_field = not re.match(rb" +\w", value.following) or is_password_like(value.content)
    return validate_argument(candidate) if is_last_field and b":" not in host else []


def validate_assignment(candidate: Candidate) -> list[Span]:
    """Return the value in `name = value` and its equivalents, if it is a secret for a name of that sensitivity."""
    text, match_start, start, _ = candidate
    line_prefix = candidate.get_line_prefix(match_start)
    name_start = match_start - len(line_prefix) + len(line_prefix.rstrip(_NAME_CHARACTERS))
    label = _NAME.match(text, match_start)
    name_end = label.end() if label else match_start
    name, operator = text[name_start:name_end], text[name_end:start]
    sensitivity = classify_name(name)
    if not sensitivity or name == b"PASS":
        return []
    if _INDENTED_VALUE.match(text, start):
        return validate_indented_value(candidate, sensitivity) if b":" in operator or b" =" in operator else []
    value = parse_value(text, start)
    if operator.endswith(b">") and not operator.endswith(b"=>") and not value.following.startswith(b"</"):
        return []
    is_yaml_password = sensitivity == Sensitivity.PASSWORD and operator == b": " and name.islower()
    if is_yaml_password and (passphrase := _PASSPHRASE.match(text, start)) and not line_prefix.strip():
        is_prose = is_message(passphrase[0]) or sum(map(is_common_word, passphrase[0].split())) > 1
        return [] if is_prose else [passphrase.span()]
    if re.search(rb"\($|[=!]=|\|\||\?\?| or ", operator):
        is_literal = value.is_quoted and sensitivity >= Sensitivity.SECRET and _is_literal(value)
        return [value.span] if is_literal and is_password_like(value.content) else []
    if sensitivity <= Sensitivity.TOKEN:
        is_secret = _is_assigned_token(name, value, sensitivity, line_prefix)
    else:
        is_secret = _is_assigned_secret(name, operator, value, sensitivity, line_prefix)
    return [value.span] if is_secret else []


def validate_spaced_assignment(candidate: Candidate) -> list[Span]:
    """Return the value in `ENV NAME value` and `config set name value`."""
    name = candidate.text[candidate.match_start : candidate.start].split()[-1]
    sensitivity = classify_name(name)
    if sensitivity == Sensitivity.PASSWORD and name.isupper():
        return validate_argument(candidate)
    return _validate_labelled_value(candidate, sensitivity)


def validate_adjacent_cell(candidate: Candidate) -> list[Span]:
    """Return the table cell that follows a cell with a label."""
    value = parse_value(candidate.text, candidate.start)
    if not re.match(rb" *(?:$|[\r\n\t|]|\\n|\xe2\x94\x82)", value.following):
        return []
    name = candidate.get_line_prefix(candidate.start).rstrip(b" |\t").rpartition(b"|")[2][-40:]
    label = candidate.text[candidate.match_start : candidate.start]
    return _validate_labelled_value(candidate, classify_name(name) if classify_name(label) else Sensitivity.PASSWORD)


def validate_second_argument(candidate: Candidate) -> list[Span]:
    """Return the value in `define("DB_PASSWORD", "value")` and `["--token", "value"]`, but not in a list of names."""
    return _validate_labelled_value(candidate, classify_name(candidate.text[candidate.match_start : candidate.start]))


def validate_argument(candidate: Candidate) -> list[Span]:
    """Return a command's password argument."""
    value = parse_value(candidate.text, candidate.start)
    return [value.span] if len(value.content) >= 3 and _is_literal(value) else []


def validate_token_argument(candidate: Candidate) -> list[Span]:
    """Return a command's token argument."""
    return _validate_labelled_value(candidate, Sensitivity.SECRET)


def validate_call_argument(candidate: Candidate) -> list[Span]:
    """Return the password that follows the user name in a call."""
    return [] if is_message(parse_value(candidate.text, candidate.start).content) else validate_argument(candidate)


def validate_piped_password(candidate: Candidate) -> list[Span]:
    """Return the literal that a command reads as a password from standard input."""
    value = parse_value(candidate.text, candidate.start)
    if b"chpasswd" in value.following + candidate.text[candidate.match_start : candidate.start]:
        user, separator, password = value.content.partition(b":")
        value = value._replace(content=password, span=(value.span[0] + len(user + separator), value.span[1]))
    elif b"--stdin" in value.following and b"passwd" not in value.following:
        return []
    return [value.span] if len(value.content) >= 3 and _is_literal(value) else []


def validate_unmarked_password(candidate: Candidate) -> list[Span]:
    """Return a value that is adjacent to the word "password", with no operator or verb between them."""
    value = parse_value(candidate.text, candidate.start)
    if len(value.content) < 4 or re.search(rb"[ =]", value.content) or not _is_literal(value):
        return []
    is_string = value.is_quoted and candidate.text[candidate.start] != ord("`") and value.content.isalnum()
    return [value.span] if is_string or is_password_like(value.content) else []


def validate_stated_password(candidate: Candidate) -> list[Span]:
    """Return the value in "the password is value". A plain word qualifies only if it ends a statement."""
    text, match_start, start, _ = candidate
    value = parse_value(text, start)
    content = value.content
    if len(content) < 4 or not _is_literal(value):
        return []
    if _LABEL_AND_COLON.fullmatch(text, match_start, start):
        return []  # `password: value` is an assignment, which has its own conditions.
    if is_password_like(content):
        return [value.span]
    if text.endswith(b": ", match_start, start) and not text.endswith(b" is: ", match_start, start):
        return []
    if value.is_quoted or content.isdigit():
        return [] if b"(" in content or is_message(content) or value.following.startswith(b" char") else [value.span]
    if text.endswith((b" to ", b" - ", b"'s "), match_start, start) or not re.fullmatch(rb"[\w!-]+", content):
        return []
    is_statement = _CLAUSE_END.match(value.following) and not _CONDITION.search(candidate.get_line_prefix(match_start))
    return [value.span] if is_statement else []


def validate_distant_password(candidate: Candidate) -> list[Span]:
    """Return the random value in "the password that I set is value"."""
    value = parse_value(candidate.text, candidate.start)
    return [value.span] if _is_random_token(value, min_length=8) and not is_hash_or_uuid(value.content) else []


def validate_translated_password(candidate: Candidate) -> list[Span]:
    """Return the first password-like word in the sentence after a label in a language other than English.

    A plain word qualifies only as the whole value of an assignment.
    """
    for value in _parse_sentence_values(candidate):
        gap = candidate.text[candidate.end : value.span[0]]
        is_adjacent = bool(re.fullmatch(r"(?:[\s\"'`:=]|：|是|为|は|는|ist|est|es)*".encode(), gap))
        is_pin = is_adjacent and value.content.isdigit() and len(value.content) >= 6
        is_reference = is_hash_or_uuid(value.content) or (_PREPOSITION.search(gap) and not is_random(value.content))
        is_assigned_word = (
            re.fullmatch(r"""["']? ?(?:[:=]|：) ?["']?""".encode(), gap)
            and re.fullmatch(rb"[a-z-]{6,}", value.content)
            and _LINE_END.match(value.following)
            and (value.is_quoted or b" =" not in gap)
        )
        if is_pin or is_assigned_word or (is_password_like(value.content) and (is_adjacent or not is_reference)):
            return [value.span]
    return []


def validate_translated_token(candidate: Candidate) -> list[Span]:
    """Return the first long random word in the sentence after a label in a language other than English."""
    return [value.span for value in _parse_sentence_values(candidate) if _is_random_token(value, min_length=16)][:1]


def validate_stated_token(candidate: Candidate) -> list[Span]:
    """Return the value in "the API key is value" and "use the token value"."""
    value = parse_value(candidate.text, candidate.start)
    if not _is_random_token(value, min_length=10):
        return []
    qualifier = candidate.get_line_prefix(candidate.match_start).rstrip().rpartition(b" ")[2]
    label = candidate.text[candidate.match_start : candidate.start]
    sensitivity = classify_name(qualifier + b" " + re.split(rb" (?:for|of|on|to) ", label)[0])
    # `key: value` is an assignment, which has stricter conditions.
    is_secret = sensitivity and label.lower() != b"key: "
    return [value.span] if is_secret else []


def _validate_labelled_value(candidate: Candidate, sensitivity: Sensitivity) -> list[Span]:
    value = parse_value(candidate.text, candidate.start)
    if sensitivity >= Sensitivity.SECRET:
        is_secret = b" " not in value.content and _is_literal(value) and is_password_like(value.content)
    else:
        is_secret = bool(sensitivity) and _is_random_token(value, min_length=12)
    return [value.span] if is_secret else []


def _is_literal(value: Value) -> bool:
    """Return whether `value` is not a placeholder, an abbreviated value, a common word or an expression."""
    is_abbreviated = len(value.content) < 12 and value.following.startswith((b"...", "…".encode()))
    return not (
        is_abbreviated or is_common_word(value.content) or is_expression(value) or is_placeholder(value.content)
    )


def _is_random_token(value: Value, *, min_length: int) -> bool:
    content = value.content
    return len(content) >= min_length and bool(_TOKEN.fullmatch(content)) and is_random(content) and _is_literal(value)


def _is_assigned_token(name: bytes, value: Value, sensitivity: Sensitivity, line_prefix: bytes) -> bool:
    if sensitivity == Sensitivity.TOKEN:
        # An environment variable's value is a literal, and a bare `pass` or `pwd` labels a password.
        is_credential = (name.isupper() and not value.is_quoted) or re.search(rb"(?i)(?:pass|pwd?)$", name)
        if is_credential and b" " not in value.content and is_password_like(value.content):
            return _is_literal(value)
        return _is_random_token(value, min_length=8)
    if name.lower() in (b"key", b"keys"):
        phrase = line_prefix.rstrip().rpartition(b" ")[2] + b" key"
        if not classify_name(phrase) or (is_hash_or_uuid(value.content) and len(value.content) not in (32, 64)):
            return False
    # Paths and compound identifiers often contain a hash.
    is_compound = (
        re.search(rb"\w:\w|[a-z]{3}/\w|^[a-z]{3,}[-.][a-z]{3,}[-.]", value.content) and len(value.content) < 200
    )
    is_base64 = re.fullmatch(rb"(?:base64:)?[A-Za-z0-9+/]{32,}=*", value.content) and not value.content.islower()
    return (bool(is_base64) or not is_compound) and _is_random_token(value, min_length=16)


def _is_assigned_secret(name: bytes, operator: bytes, value: Value, sensitivity: Sensitivity, prefix: bytes) -> bool:
    content = value.content
    is_password = sensitivity == Sensitivity.PASSWORD
    if len(content) < (3 if is_password else 6) or not _is_literal(value):
        return False
    if value.is_quoted and is_message(content):
        return False
    if is_random(content):
        return True
    # A weaker label has this sensitivity only as part of a longer name, such as `passwordInput` or `sessionKey`.
    is_ambiguous = not is_password and re.search(rb"(?i)pass|(?:session|app|client|service|role|shared).?key", name)
    if is_ambiguous:
        return is_password_like(content) and (value.is_quoted or not _DECLARATION.search(prefix))
    if value.is_quoted:
        return is_password or b":" not in content
    if (name.isupper() and operator == b"=") or operator == b":-":
        return True
    is_field = operator == b"=" and re.match(rb"[&;]| \w+=", value.following)
    is_setting = is_field or _LINE_END.match(value.following) or value.following.startswith(b"</")
    is_variable = _DECLARATION.search(prefix) or (b" " in operator and re.match(rb"[,;)]\s|[,;)]$| }", value.following))
    if is_variable and re.fullmatch(rb"[a-z_]\w*", content):
        return False
    if b" = " in operator and re.fullmatch(rb"[a-z_]*(?:password|passwd|pass|pwd|pw)_?\d", content):
        return False
    if is_password_like(content):
        return is_password or b" =" not in operator
    if is_password and is_setting and re.fullmatch(rb"[A-Za-z]+\d*(?:-[A-Za-z]+\d*){2,}", content):
        return True
    if is_password and is_field and prefix.endswith(b";"):
        return True  # A field of a connection string.
    if not is_setting or (b" =" in operator and b"_" in content):
        return False
    is_word = content.islower() and len(content) > 4 and re.fullmatch(rb"[a-z0-9!-]+|\w+\d", content)
    return bool(is_word or (content.isdigit() and len(content) > 3)) and (is_password or b" =" not in operator)


def _parse_sentence_values(candidate: Candidate) -> list[Value]:
    """Return the literals among the first six ASCII words between the label and the end of its sentence."""
    text, start = candidate.text, candidate.end
    sentence_end = _SENTENCE_END.search(text, start, start + 80)
    values = []
    for word in list(_ASCII_WORD.finditer(text, start, sentence_end.start() if sentence_end else start + 80))[:6]:
        operator = re.match(rb"""\w*["']?[:=]+""", word[0])
        value = parse_value(text, word.start() + (operator.end() if operator else 0))
        if not value.is_quoted and (ascii_prefix := _ASCII_WORD.match(value.content)) and not value.content.isascii():
            end = value.span[0] + ascii_prefix.end()
            value = value._replace(content=ascii_prefix[0], span=(value.span[0], end))
        if b" " not in value.content and _is_literal(value):
            values.append(value)
    return values
