"""Validators for secrets that are not adjacent to their label: in tables, SQL rows and YAML blocks."""

import re
from itertools import islice

from throughline.privacy.secret_labels import COLUMN_LABEL, Sensitivity, classify_name
from throughline.privacy.value_heuristics import (
    is_common_word,
    is_expression,
    is_password_like,
    is_placeholder,
    is_random,
)
from throughline.privacy.value_parsing import (
    Candidate,
    Span,
    iter_following_lines,
    measure_indent,
    parse_value,
    strip_line_number,
)

_MAX_BLOCK_LINES = 200
_MAX_KIND_DISTANCE = 4096

_DELIMITERS = tuple(re.compile(pattern.encode()) for pattern in (r"\||│", r"\t", r"[,;](?! )", r"(?<=\S)  +"))
_HEADER_CELL = re.compile(rf"[\s\"`*]*(?:\w+[ _])?(?:{COLUMN_LABEL})[\s\"`*]*".encode())
_USER_HEADER = re.compile(rb"(?i)\b(?:user(?:name)?|login|account|e-?mail)\b")
_RULER = re.compile(rb"(?:[\s|:+=-]|\xe2[\x94\x95].)+")
_SQL_ROW = re.compile(rb"""\s{0,40},?\s{0,40}\(((?:'[^']{0,512}'|\([^()]{0,128}\)|[^()']){1,1024}+)\)""")
_SQL_VALUE = re.compile(rb"""(?:'[^']*'|\([^()]*\)|[^,\s])(?:'[^']*'|\([^()]*\)|[^,])*+""")
_MAPPING_KEY = re.compile(rb"""\s*"?[\w.-]+"?: +""")
_MANIFEST_KIND = re.compile(rb"""kind"?: *["']?(\w+)""")
_DOCUMENT_SEPARATOR = re.compile(rb"(?:\n|\\n|\t|\xe2\x86\x92)---")


def validate_table_column(candidate: Candidate) -> list[Span]:
    """Return the secret cells below a header cell in a Markdown, SQL, CSV or space-aligned table."""
    text = candidate.text
    prefix = strip_line_number(candidate.get_line_prefix(candidate.start))
    header = prefix + text[candidate.start : candidate.start + 200].partition(b"\n")[0].partition(b"\\n")[0]
    delimiter = next((pattern for pattern in _DELIMITERS if pattern.search(header.strip())), None)
    if not delimiter:
        return []
    header_cells = delimiter.split(header)
    column = len(delimiter.findall(prefix))
    if column >= len(header_cells) or not _HEADER_CELL.fullmatch(header_cells[column]):
        return []
    is_password = classify_name(header_cells[column]) not in (Sensitivity.TOKEN, Sensitivity.SECRET)
    allows_words = is_password and bool(_USER_HEADER.search(header))
    spans = []
    for start, end in iter_following_lines(text, candidate.start):
        if _RULER.fullmatch(text, start, end):
            continue
        cells = delimiter.split(text[start:end])
        # A row with a label is validated as a header itself, so no row is scanned once for each row above it.
        if len(cells) != len(header_cells) or _HEADER_CELL.fullmatch(cells[column]):
            break
        cell_start = [start, *(match.end() for match in delimiter.finditer(text, start, end))][column]
        content = cells[column].strip().strip(b'`"')
        if b" " in content or is_placeholder(content) or is_common_word(content):
            continue
        is_word = allows_words and len(content) > 4 and content.isalnum()
        is_secret = is_word or (is_password_like(content) if is_password else is_random(content))
        if is_secret and not is_expression(parse_value(content, 0)):
            secret_start = cell_start + cells[column].index(content)
            spans.append((secret_start, secret_start + len(content)))
    return spans


def validate_sql_insert(candidate: Candidate) -> list[Span]:
    """Return the string literals that an INSERT statement writes to a password column."""
    text = candidate.text
    columns = text[candidate.start : candidate.end].split(b",")
    keyword = re.compile(rb"(?i)\s*values").match(text, candidate.end)
    offset = keyword.end() if keyword else candidate.end
    spans = []
    while row := _SQL_ROW.match(text, offset):
        offset = row.end()
        for column, literal in zip(columns, _SQL_VALUE.finditer(text, *row.span(1)), strict=False):
            value = parse_value(text, literal.start())
            is_password = value.is_quoted and classify_name(column) == Sensitivity.PASSWORD
            if is_password and not is_placeholder(value.content) and not is_common_word(value.content):
                spans.append(value.span)
    return spans


def validate_indented_value(candidate: Candidate, sensitivity: Sensitivity) -> list[Span]:
    """Return the value on the lines after a key: a YAML block scalar, or a scalar that was wrapped."""
    text = candidate.text
    is_block_scalar = text[candidate.start] in b"|>"
    spans = []
    for start, end in _find_child_lines(candidate) if is_block_scalar else _find_next_line(candidate):
        value = parse_value(text, start)
        content, span = (text[start:end].rstrip(), (start, end)) if is_block_scalar else (value.content, value.span)
        if not is_block_scalar and text[span[1] : end].strip(b"\\\"'`,;}] "):
            break
        if is_placeholder(content) or is_common_word(content) or content.startswith(b"-----") or is_expression(value):
            break
        if is_block_scalar and sensitivity >= Sensitivity.SECRET:
            is_secret = not _MAPPING_KEY.match(content)
        elif sensitivity == Sensitivity.PASSWORD:
            is_secret = is_password_like(content)
        else:
            is_secret = b" " not in content and len(content) >= 12 and is_random(content)
        if not is_secret:
            break
        spans.append(span)
    return spans


def validate_kubernetes_data(candidate: Candidate) -> list[Span]:
    """Return every value under `data` or `stringData`, if the manifest's kind is Secret."""
    text = candidate.text
    before = _DOCUMENT_SEPARATOR.split(text[max(0, candidate.start - _MAX_KIND_DISTANCE) : candidate.start])[-1]
    after = _DOCUMENT_SEPARATOR.split(text[candidate.end : candidate.end + _MAX_KIND_DISTANCE], maxsplit=1)[0]
    if b"Secret" not in _MANIFEST_KIND.findall(before)[-1:] + _MANIFEST_KIND.findall(after)[:1]:
        return []
    values = [
        parse_value(text, key.end())
        for start, end in _find_child_lines(candidate)
        if (key := _MAPPING_KEY.match(text, start, end))
    ]
    return [value.span for value in values if not is_placeholder(value.content) and not is_common_word(value.content)]


def _find_child_lines(candidate: Candidate) -> list[Span]:
    """Return the spans, without indentation, of the lines that are nested under the candidate's line."""
    parent_indent = measure_indent(strip_line_number(candidate.get_line_prefix(candidate.start)))
    spans = []
    for start, end in islice(iter_following_lines(candidate.text, candidate.start), _MAX_BLOCK_LINES):
        indent = measure_indent(candidate.text[start:end])
        if indent <= parent_indent:
            break
        spans.append((start + indent, end))
    return spans


def _find_next_line(candidate: Candidate) -> list[Span]:
    lines = islice(iter_following_lines(candidate.text, candidate.start), 3)
    content_lines = ((start, end) for start, end in lines if candidate.text[start:end].strip(b" `"))
    return [(start + measure_indent(candidate.text[start:end]), end) for start, end in islice(content_lines, 1)]
