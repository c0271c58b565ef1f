"""Classify a value as random text, a placeholder, source code or natural language."""

import re

from throughline.privacy.secret_labels import TRANSLATED_PASSWORD_LABEL
from throughline.privacy.value_parsing import Value

_SAMPLE_LENGTH = 128

_ALPHANUMERIC_RUN = re.compile(rb"[A-Za-z0-9]+")
_SEGMENT = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PRONOUNCEABLE = re.compile(rb"(?i)(?=.{3})(?:[^aeiouy\d]{0,3}[aeiouy]{1,3})+[^aeiouy\d]{0,4}")
_HEXADECIMAL = re.compile(rb"(?:0x)?(?:[a-f0-9]+|[A-F0-9]+)")
_UUID = re.compile(rb"(?i)[a-f0-9]{8}(?:-[a-f0-9]{4}){3}-[a-f0-9]{12}")
_INTERIOR_SYMBOL = re.compile(rb"[A-Za-z0-9][!@#$%^&*+~?]+[A-Za-z0-9]")
_SYMBOL = re.compile(rb"[!@#$%^&*]")

_TEMPLATE = re.compile(
    rb"""\$(?:[{(]|[A-Z_][A-Z0-9_]*(?:$|/)|[A-Za-z_:.]+\d?$|\d$)|%[sv(]|%\w+%$|\#\{|!(?:vault|secret|Ref|Sub)\b
    |(?:\{[^!@^&]*\}|<[^!@^&]*>|\[[^!@^&]*\]|\([^!@^&]*\))$|[,+)][ ]
    |~?\.{0,2}/[A-Za-z._-]+(?:/|$)|\w+://|[^\w\x80-\xff]*$|(?:\xe2[\x80-\x9c].)+$|arn:|ENC\[
    |(?i:[a-z_.-]*(?:x{3,}[x_-]*$|\*{3}|\.{3}|\xe2\x80\xa6)|your[_ -]|.*[_ -]here$|redacted|placeholder|env[:(]
    |(?:required|nullable|sometimes)\|)""",
    re.VERBOSE,
)
_SECRET_WORD = re.compile(
    rb"(?i)pass(?:word|wd|phrase)|pwd|secret|token|credential|(?:\b|_|api|(?-i:(?=[KP])))(?:key|pass)(?:s?\b|_)|"
    + TRANSLATED_PASSWORD_LABEL.encode()
)
_TIMESTAMP = re.compile(rb"\d{4}-\d\d-\d\d(?:T[\d:.+-]+Z?)?")
_DUMMY_WORD = re.compile(rb"(?i)(?:^|[_-])(?:test|fake|mock|dummy|example|sample|invalid|expired|wrong)(?:$|[_-])")
_CONSTANT_NAME = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_FILE_NAME = re.compile(
    rb"[\w./@~-]*\.(?:env|json|ya?ml|toml|ini|conf|txt|md|pem|p8|p12|key|[jt]sx?|py|go|rs|rb|java|php|sh|html"
    rb"|png|jpe?g|svg|pdf|csv|zip|gz|log)(?::\d+)*"
)
_IDENTIFIER_PATH = re.compile(rb"[&*!@:-]{0,2}[A-Za-z_$][\w$]*+(?:(?:[?!]?\.|::|->)[A-Za-z_$][\w$]*+)*+[!?]?")
_CLOSING_BRACKETS = {b"(": b")", b"[": b"]", b"<": b">", b"{": b"}"}
_TECHNICAL_TERM = re.compile(
    rb"""(?ix) (?:u?int|[iuf]|float|base|sha|utf|md|argon|pbkdf|aes|rsa|[hre]s|oauth|tls|ssl|ipv|x|ed|v|rfc
    |iso|pkcs|fido|win|python|http|varchar|char|chacha|blake|secp|ec)-?\d{1,5}
    (?:id|[a-z]\d?|(?:big)?array)?(?:[.-](?:[a-z]+|\d{1,4})){0,2}
    |1password|auth0|(?-i:[A-Z]{2,8}-\d{1,5})|\d+(?:\.\d+)*-?(?:fa|bits?|bytes?|chars?|characters?|digits?
    |[smhdx]|ms|px)\+?"""
)
_COMMON_WORD = re.compile(
    rb"""(?ix) [a-z](?-i:[a-z]+)(?:ed|ly|ble|ive|ful|less|tion|ent|ory|ary|ous|ical|ic|ized|ate)
    |[a-z]{4,}ing|being|using
    |str|string|text|bytes|bool|boolean|int|integer|number|any|object|unknown|varchar|char|optional|option
    |secretstr|none|null|nil|undefined|true|false|yes|no|on|off|self|this|that|await|new|async|function
    |lambda|value|input|data|not|the|a|an|in|is|to|for|from|and|or|with|via|it|too|set|unset|reset|sent
    |kept|read|write|shown|hidden|given|same|also|wrong|right|correct|incorrect|valid|invalid|empty|blank|weak
    |strong|short|long|fine|ok|okay|good|bad|safe|unsafe|secure|insecure|public|private|plain|plaintext
    |random|default|there|here|gone|stale|old|lost|known|what|where|now|below|above|login|log|match|hash
    |bcrypt|scrypt|stdin|flag|argument|parameter|field|file|prompt|error|auth|user|continue|used|unique|simple
    |complex|easy|hard|common|forgotten|stolen|broken|chosen|written|taken|clear|cleartext|confidential|important
    |essential|crucial|redundant|irrelevant|obsolete|next|last|first|mine|yours|ours|enough|case|only|proof|free
    |inherit|auto|never|always|include|omit|required|low|medium|high|fair|ready|done|else|elsewhere|local|global"""
)
_MESSAGE_WORD = re.compile(
    rb"""(?ix) \b(?:must|should|cannot|can't|not|is|are|be|please|enter|your|the|an?|of|to|for|or|at|too|invalid
    |incorrect|required|forgot|confirm|characters?|chars|min|max|optional|string)\b | \w[.:?]$"""
)


def is_random(content: bytes) -> bool:
    """Return whether `content` looks generated, unlike words and numbers joined into an identifier."""
    content = content[:_SAMPLE_LENGTH]
    if len(set(content)) < 5:
        return False
    if _UUID.search(content):
        return True
    runs = _ALPHANUMERIC_RUN.findall(content)
    if any(map(_is_random_run, runs)):
        return True
    if len(_INTERIOR_SYMBOL.findall(content)) >= 3 and sum(not run.isalpha() for run in runs) >= 3:
        return True
    # Symbols and separators split a generated value into runs that are too short to classify.
    has_fragments = len(runs) >= 4 or _INTERIOR_SYMBOL.search(content)
    joined = b"".join(runs)
    return bool(has_fragments and len(joined) >= 6 and not joined.isdigit() and _measure_word_ratio(content) < 0.3)


def is_password_like(content: bytes) -> bool:
    """Return whether `content` is random, or is a word with the digits or symbols that people add to a password."""
    if len(content) < 6 or _TECHNICAL_TERM.fullmatch(content) or _FILE_NAME.fullmatch(content[:_SAMPLE_LENGTH]):
        return False
    if is_random(content):
        return True
    if not re.search(rb"[A-Za-z]{2}", content) or _CONSTANT_NAME.fullmatch(content):
        return False
    if content.isalpha():
        segment_count = len(_SEGMENT.findall(content))
        return segment_count >= 4 and bool(re.search(rb"[A-Z]{2}", content)) and _measure_word_ratio(content) < 0.9
    if re.search(rb"[_/.=:-]", content) and content.islower() and not _SYMBOL.search(content):
        return False
    return bool(re.search(rb"\d", content) or _INTERIOR_SYMBOL.search(content))


def is_hash_or_uuid(content: bytes) -> bool:
    """Return whether `content` has the format of a commit hash, a digest or a UUID."""
    return bool(_HEXADECIMAL.fullmatch(content) or _UUID.fullmatch(content))


def is_placeholder(content: bytes) -> bool:
    """Return whether `content` is a template, a path, a dummy value or the name of the variable that has the secret."""
    content = content[:_SAMPLE_LENGTH]
    if _TEMPLATE.match(content) or b"${" in content or b"{{" in content or _FILE_NAME.fullmatch(content):
        return True
    if content[:1].isspace() or _TIMESTAMP.fullmatch(content):
        return True
    if is_random(content):
        return False
    if content[:1] in b"{<[(" and not _INTERIOR_SYMBOL.search(content):
        return True
    has_digit = bool(re.search(rb"\d", content))
    if _DUMMY_WORD.search(content) and _SECRET_WORD.search(content) and not has_digit:
        return True
    is_name = _CONSTANT_NAME.fullmatch(content) or re.fullmatch(rb"[A-Za-z_ .:\x80-\xff-]+", content)
    is_weak_secret = re.match(rb"(?i)(?:my|super|top|very)[_-]?secret", content)
    is_hyphenated = content.count(b"-") > 1
    return bool(is_name and _SECRET_WORD.search(content) and not is_weak_secret and not is_hyphenated)


def is_common_word(content: bytes) -> bool:
    """Return whether `content` is a keyword, a technical term, or an English word that describes a password."""
    if len(content) > 32:
        return False
    if _TECHNICAL_TERM.fullmatch(content) or (len(content) < 16 and _COMMON_WORD.fullmatch(content)):
        return True
    parts = content.split(b"-")
    return len(parts) == 2 and bool(_COMMON_WORD.fullmatch(parts[1]))


def is_message(content: bytes) -> bool:
    """Return whether a string literal is interface text, such as a validation message, and not a passphrase."""
    if not content.isascii() and not re.search(rb"\d", content):
        return True
    return b" " in content and bool(_MESSAGE_WORD.search(content) or _SECRET_WORD.search(content))


def is_expression(value: Value) -> bool:
    """Return whether the unquoted `value` is a call, a subscript, a generic type or an attribute access."""
    content = value.content[:_SAMPLE_LENGTH]
    path = _IDENTIFIER_PATH.match(content)
    if value.is_quoted or not path or is_random(path[0]):
        return False
    remainder = content[path.end() :]
    if closing := _CLOSING_BRACKETS.get(remainder[:1]):
        is_closed = closing in remainder + value.following.partition(b"\n")[0]
        if re.search(rb"[)\]>]\w|\w[!@#$%^]", remainder) and is_password_like(content):
            return False
        return is_closed or not is_random(content)
    # Capitalised words joined by full stops are a passphrase.
    is_passphrase = re.fullmatch(rb"(?:[A-Z][a-z]+\d*\.){2,}[A-Z][a-z]+\d+!?", content)
    return not remainder and not is_passphrase and bool(re.search(rb"\.|::|->|^[&*]", content))


def _is_random_run(run: bytes) -> bool:
    if run.isdigit():
        return len(run) >= 16
    if len(run) < 8:
        return False
    if _HEXADECIMAL.fullmatch(run):
        return True
    segment_count = len(_SEGMENT.findall(run))
    if len(re.findall(rb"\d+", run)) >= 3:
        return True
    if len(run) >= 16 and re.search(rb"[b-df-hj-np-tv-xz]{7}|[B-DF-HJ-NP-TV-XZ]{7}", run):
        return True
    if len(run) >= 20 and segment_count * 3 > len(run):
        return True
    return segment_count >= (4 if len(run) >= 12 else 5) and _measure_word_ratio(run) < 0.6


def _measure_word_ratio(content: bytes) -> float:
    """Return the fraction of the alphanumeric characters of `content` that are in pronounceable words."""
    segments = _SEGMENT.findall(content)
    word_length = sum(len(segment) for segment in segments if len(segment) < 16 and _PRONOUNCEABLE.fullmatch(segment))
    return word_length / sum(map(len, segments))
