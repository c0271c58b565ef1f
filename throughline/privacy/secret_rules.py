"""The redaction rules. Patterns are RE2, and the named group that matches gives the kind and offset of a candidate."""

from collections.abc import Callable
from typing import NamedTuple

from throughline.privacy import secret_blocks as blocks
from throughline.privacy.secret_labels import (
    COLUMN_LABEL,
    KEY_LABEL,
    PASSWORD_LABEL,
    TRANSLATED_PASSWORD_LABEL,
    TRANSLATED_TOKEN_LABEL,
)
from throughline.privacy.secret_providers import INFIXED_KEYS, PREFIXED_KEYS
from throughline.privacy.secret_validators import (
    accept_match,
    validate_adjacent_cell,
    validate_argument,
    validate_assignment,
    validate_authorization,
    validate_call_argument,
    validate_cookies,
    validate_distant_password,
    validate_embedded_password,
    validate_pgpass_entry,
    validate_piped_password,
    validate_random_match,
    validate_second_argument,
    validate_spaced_assignment,
    validate_stated_password,
    validate_stated_token,
    validate_token_argument,
    validate_translated_password,
    validate_translated_token,
    validate_unmarked_password,
    validate_user_option,
)
from throughline.privacy.value_parsing import Candidate, Span


class Rule(NamedTuple):
    pattern: str
    # Returns the spans to mask for one match of `pattern`.
    validate: Callable[[Candidate], list[Span]] = accept_match
    # A simpler pattern that occurs in every text that `pattern` matches. Triggers omit long counted repeats, which
    # multiply the states of the automaton that scans all text.
    trigger: str | None = None
    # Whether a translated password label also triggers the rule. That long pattern is in the automaton only once.
    has_translated_label: bool = False


# The start of a word, also after an escaped line break, a percent escape or a terminal colour.
_WORD_START = r"(?:\b|\\[nrt]|%3[dD]|%20|[\[;]\d\d?m)"
_QUOTE = r"""(?:\\*["'`])"""
_ARGUMENT_SEPARATOR = r"(?:[ \t]|\\\r?\n)+"
_OTHER_ARGUMENTS = r"(?:[^\n|;&]*? )?"
_SHELL_WORD = r"""(?:'[^'\n]*'|\\?"[^"\n]*"|[^\s|'"]+)"""
_CALL_ARGUMENT = r"""(?:'[^'\n]*'|\\?"[^"\n]*"|[\w.$]+), *"""

_PEM_LABEL = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
# Between two lines of a key: a line break, raw or escaped, and any line number, diff marker or string syntax.
_PEM_BREAK = r"""(?:[\s"',>#*+|:-]|\\+[nrt"]|\d+(?:[\t:|]|\\t|\xe2\x86\x92))"""
_PEM_LINE = r"(?:[A-Za-z0-9+/=]|\\/)"
_PEM_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*"
_PEM_LINES = rf"{_PEM_LINE}{{16,}}(?:{_PEM_BREAK}+{_PEM_LINE}{{16,}})*"
_PEM_END = rf"(?:{_PEM_BREAK}+{_PEM_LINE}+){{0,2}}{_PEM_BREAK}*-----END{_PEM_LABEL}"

_NAME_END = rf"[\w.-]*{_QUOTE}?\]?\*{{0,2}}"
_OPERATOR = r"[ \t]*(?::[ \t]*&?(?i:str|string|SecretStr)[ \t]*=|:=|=>|\?=|:-|[:=])(?:\*\* | !!str | &\w+ )?[ \t]*"
# A comparison with a literal, a default for an environment variable, or the argument of a setter.
_LITERAL_OPERATOR = r"(?:\)? (?:[=!]==?|\|\||\?\?|or) |\()"
_VALUE_ATTRIBUTE = r"""(?:["'] value=|["']?,?(?:\s|\\n)+["']?[vV]alue["']?(?::| =) ?|</t[dh]>\s*<td>|>)"""
# The start of a value, as far as the first feature that an identifier seldom has.
_GENERATED_TEXT = (
    r"[\w+/!@#$%^&*~:.-]*(?:\d[A-Za-z]|[A-Za-z]\d|\d{9}|\w[!@#$%^&*+]\w|[a-z][A-Z][a-z]?[A-Z]|[b-df-hj-np-tv-z]{6})"
)
_TOKEN_LABEL = r"(?i:token|credentials?|creds|auth|authorization|key|sess(?:ion)?id|salt|pepper|_pat|gitlab_session)"
_LABEL_END = r"""(?:[\\"'`\]*]* *[:=>]|["'],|["'] v|\s+value|_|</t)"""
_AUTH_SCHEME = r"(?i:bearer|basic|token|bot|api-?key|key|ssws|splunk)"
_OWNER = r"(?: (?:for|of|on|to)(?: [\w./@'-]+){1,4}?)?"
_COPULA = r"(?: (?:is|was|to|should be|will be)(?: (?:now|still|just|set to|changed to))?|'s| -| ->| —| →):? "
_STDIN_READER = (
    r"(?:sudo (?:-\w+ )*-\w*S|[^\n|;&]*--(?:password-stdin|with-token|stdin|passphrase-fd)|(?:sudo )?(?:chpasswd|kinit)"
    r"|[^\n|;&]*\bsecret (?:create|put|set))\b"
)


def _build_assignment_rule(kind: str, label: str, trigger: str) -> Rule:
    """Build the rule for a value that is assigned to a name which contains `label`."""
    operator = rf"(?:{_OPERATOR}|{_VALUE_ATTRIBUTE}|{_LITERAL_OPERATOR})"
    return Rule(rf"(?:{label}){_NAME_END}{operator}(?P<{kind}>[^ \t=:])", validate_assignment, trigger)


_FORMAT_RULES = (
    Rule(
        _WORD_START
        + "(?:"
        + "|".join(f"(?P<{kind}>{prefix}{remainder})" for kind, (prefix, remainder) in PREFIXED_KEYS.items())
        + ")",
        trigger=_WORD_START + "(?:" + "|".join(prefix for prefix, _ in PREFIXED_KEYS.values()) + r")[\w+/.=-]{3}",
    ),
    *(Rule(f"(?P<{kind}>{pattern})", trigger=trigger) for kind, (trigger, pattern) in INFIXED_KEYS.items()),
    Rule(
        rf"(?P<private_key>-----BEGIN{_PEM_LABEL}(?:{_PEM_BREAK}|{_PEM_HEADER})*{_PEM_LINES}(?:{_PEM_END})?)",
        trigger="PRIVATE KEY(?: BLOCK)?-----",
    ),
    Rule(
        rf"(?:^|\\n|[^\w+/=\\])(?P<private_key>{_PEM_LINE}{{24}}{_PEM_LINES}{_PEM_END})",
        trigger=f"-----END{_PEM_LABEL}",
    ),
    Rule(r"(?P<private_key>LS0tLS1CRUdJTi(?:BSU0EgUFJJ|BQUklWQVRF|BFQyBQUklW|BPUEVOU1NI)[\w+/]+=*)"),
    Rule(
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)/\w+/\w+|discord(?:app)?\.com/api/webhooks/\d+"
        r"|/IncomingWebhook)/(?P<webhook>[\w/-]{20,})",
        trigger=r"hooks\.slack\.com/|\.com/api/webhooks/|/IncomingWebhook/",
    ),
)

_CONNECTION_RULES = (
    Rule(
        r"""://[^\s/:"'<>\[]*:(?P<password>[^\s/"'<>]+|(?:\d*[^\s\d/"'<>@?#:,)\]\\])[^\s"'<>@]*)@[\w\[${]""",
        validate_embedded_password,
    ),
    Rule(
        r"://(?P<token>\w{20,})(?::x-oauth-basic|:)?@\w",
        validate_random_match,
        trigger=r"://\w+(?::|:x-oauth-basic)?@",
    ),
    # A DSN of Go's MySQL driver.
    Rule(
        r"""\w:(?P<password>[^\s"'`/][^\s"'`]*)@(?:(?:tcp[46]?|unix|cloudsql)\(|/\w+(?:\?|\\?["']))""",
        validate_embedded_password,
        trigger=r"""@(?:(?:tcp[46]?|unix|cloudsql)\(|/\w+(?:\?|\\?["']))""",
    ),
    Rule(
        r"""(?:oracle:thin:|(?:sqlplus|expdp|impdp) (?:-\w+ )*)\w+/(?P<password>[^\s"'@]+)""",
        validate_embedded_password,
    ),
    # A line of .pgpass: host:port:database:user:password.
    Rule(
        r"[\w*]:(?:\d{4,5}|\*):(?:[A-Za-z_][\w.-]*|\*):(?:[A-Za-z_][\w.@-]*|\*):(?P<password>\S)",
        validate_pgpass_entry,
    ),
    Rule(
        rf"(?i:authorization){_QUOTE}?\]?[ \t]*[:=, ][ \t]*{_QUOTE}?{_AUTH_SCHEME} +"
        r"(?P<authorization>[\w.~+/|:-]{6,}=*)",
        validate_authorization,
        trigger=rf"(?i:authorization)\W+{_AUTH_SCHEME} ",
    ),
    Rule(
        r"(?i:bearer) +(?P<authorization>[\w.~+/|%-]{12,}=*)",
        validate_random_match,
        trigger=r"(?i:bearer) +[\w.~+/|-]",
    ),
    Rule(
        rf"""(?:(?i:cookie){_QUOTE}?:[ \t]*|(?:--cookie| -b) ){_QUOTE}?[\w.-]+="""
        r"""(?P<cookie>[^\s"'`\\;]+(?:; ?[\w.-]+=[^\s"'`\\;]+)*)""",
        validate_cookies,
    ),
    Rule(
        r"[?&](?i:key|appid|sig|signature|x-(?:amz|goog)-signature)=(?P<token>[\w%+/.=-]+)",
        validate_random_match,
    ),
)

_ASSIGNMENT_RULES = (
    _build_assignment_rule(
        "password",
        rf"(?i:{PASSWORD_LABEL}|(?:\b|_)(?:pass|pwd|pw|psk)|(?:db|pg|ssh|store|key|require)pass)|[a-z]P(?:ass|wd)",
        trigger=rf"(?i:{PASSWORD_LABEL}|(?:pass|pwd|pw|psk)(?:{_LABEL_END}|\d))",
    ),
    _build_assignment_rule(
        "secret", rf"(?i:secret|mnemonic|{KEY_LABEL})", trigger=rf"(?i:secret|mnemonic|{KEY_LABEL})"
    ),
    # These labels are frequent in source code, so the pattern itself rejects most identifiers.
    Rule(
        rf"{_TOKEN_LABEL}{_NAME_END}(?:{_OPERATOR}|{_VALUE_ATTRIBUTE})"
        rf"(?P<token>{_QUOTE}?{_GENERATED_TEXT}|[|>][+-]?\r?\n|\r?\n[\s\d→]*{_QUOTE}?{_GENERATED_TEXT})",
        validate_assignment,
        trigger=rf"{_TOKEN_LABEL}{_LABEL_END}|[Tt]oken[A-Z.]",
    ),
    # Azure names its access keys "primary" and "secondary". Otherwise a primary key is an identifier.
    Rule(r"(?i:primary[ _]?key)\W+(?P<secret>[\w+/]{40,}=+)", trigger=r"(?i:primary[ _]?key)\W"),
    # The first version of the rules masked an unquoted value only as far as its first special character.
    Rule(
        r"[A-Z]=\[redacted:(?:password|secret|token)\](?P<password>[<&,;][^\s=]+)(?:\s|$)",
        validate_random_match,
    ),
    Rule(
        rf"""(?i:{PASSWORD_LABEL}|secret|token|{KEY_LABEL})\w*\\?["'], ?(?:default=)?(?P<secret>\\?["'])""",
        validate_second_argument,
        trigger=r"""(?i:password|passwd|passphrase|secret|token|key)(?:_[A-Z_]+)?\\?["'],""",
    ),
    Rule(
        r"(?:\b(?:ENV|ARG|setenv|setx|set -[a-zA-Z]*x|(?i:config(?:ure)?(?: set)?)(?: --\w+)*)) "
        r"[\w.-]*(?i:pass|pwd|secret|token|key)[\w.-]* +(?P<secret>[^\s=-])",
        validate_spaced_assignment,
        trigger=r"(?:ENV|ARG|setenv|setx) [A-Za-z]|set -[a-zA-Z]*x |(?i:config(?:ure)? (?:set |--|\w+\.))",
    ),
    Rule(
        rf"(?:{COLUMN_LABEL})[\w`*]*(?: \([\w ]+\))?(?: *(?:\||│|\t) *|  +)(?P<secret>[^\s|=:])",
        validate_adjacent_cell,
        trigger=rf"(?i:{PASSWORD_LABEL}|pwd)|(?i:secret|token|key)[`*]*(?: ?(?:\||│|\t)|  )",
        has_translated_label=True,
    ),
    Rule(
        rf"(?P<secret>{COLUMN_LABEL})[\"`*]*(?: *(?:\||│|\t)|[,;]\S|  |\r?\n)",
        blocks.validate_table_column,
        trigger=rf"""(?i:{PASSWORD_LABEL}|pwd)|(?i:secret|token|key)(?:[,;]\w|[\t|]|\r?\n)"""
        rf"|(?i:secret|token|key)[`*]* +(?:\||│)",
        has_translated_label=True,
    ),
    Rule(
        r"""(?m)(?:^|[\s"]|\\n|→)(?P<secret>data|stringData)"?:(?: \{)?(?:\r?\n|\\n)""",
        blocks.validate_kubernetes_data,
        trigger=r"""kind"?: *["']?Secret\b""",
    ),
)

_COMMAND_RULES = (
    Rule(
        r"(?i:insert into) \S+ ?(?P<password>\([^()]*(?i:password|passwd|pwd)[^()]*\))\s*(?i:values)\s*",
        blocks.validate_sql_insert,
        trigger=r"(?i:insert into) ",
    ),
    Rule(r"(?:SET PASSWORD (?:FOR \S+ )?= |\bnet user \S+ )(?P<password>[^\s/*])", validate_argument),
    Rule(r"(?m)(?:^|> )AUTH (?P<password>\S)", validate_unmarked_password, trigger="AUTH "),
    Rule(
        rf"(?:--(?:[a-z]+-)*(?:{PASSWORD_LABEL}|pass|requirepass)|-(?:(?:src|dest)?store|key)pass|\brequirepass"
        rf"|\bmasterauth|sshpass{_ARGUMENT_SEPARATOR}-p| -Password)(?:{_ARGUMENT_SEPARATOR}|=)(?P<password>[^\s-])",
        validate_argument,
    ),
    Rule(
        rf"(?:--(?:[a-z]+-)*(?:token|secret|{KEY_LABEL})|_authToken|secret_access_key|add-authtoken"
        rf"|secret set \w+ (?:-b|--body)|--secret-string|vault login){_ARGUMENT_SEPARATOR}(?P<token>[^\s-])",
        validate_token_argument,
    ),
    Rule(
        rf"\b(?:(?:mysql|mariadb)[a-z-]* {_OTHER_ARGUMENTS}-p|sshpass -p|(?:7za?|unrar) {_OTHER_ARGUMENTS}-p"
        rf"|(?:(?:docker|podman|az|oc|cf|registry) login|mongo[a-z]*) {_OTHER_ARGUMENTS}-p "
        rf"|redis-cli {_OTHER_ARGUMENTS}-a |(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub) {_OTHER_ARGUMENTS}-P "
        rf"|ldap[a-z]+ {_OTHER_ARGUMENTS}-w |pass(?:in|out)? pass:|smbclient {_OTHER_ARGUMENTS}-U ?[\w/\\]+%"
        r"|htpasswd -[a-mo-zA-Z]*b[a-mo-zA-Z]* \S+ \S+ |htpasswd -(?:\w*n\w*b|\w*b\w*n)\w* \S+ "
        r"|rabbitmqctl (?:add_user|change_password) \S+ |mysqladmin [^\n|;&]*password "
        r"|ConvertTo-SecureString (?:-(?:String|AsPlainText|Force) )*)(?P<password>[^\s-])",
        validate_argument,
        trigger=r"(?:mysql|mariadb|mongo|ldap)[a-z-]* |(?:sshpass|redis-cli|sqlcmd|smbclient|htpasswd|rabbitmqctl) "
        r"|(?:docker|podman|az|oc|cf|registry) login |\b(?:7za?|unrar|bcp|mosquitto_[ps]ub) |zip (?:-\w+ )*-P "
        r"| pass:|ConvertTo-SecureString ",
    ),
    Rule(
        rf"""\s(?:-[a-zA-Z]{{0,3}}u ?|--(?:proxy-)?user[ =]|--auth[ =])"""
        rf"""{_QUOTE}?[\w.@${{}}-]+:(?P<password>[^\s"'`\\]+)""",
        validate_user_option,
    ),
    Rule(
        rf"""\b(?:echo(?: -[ne]+)?|printf(?: ["']?%s[\\n]*["']?)?) (?P<password>{_SHELL_WORD}) *\| *{_STDIN_READER}""",
        validate_piped_password,
        trigger=r"\| *(?:sudo|chpasswd|kinit)|--(?:password-stdin|with-token|stdin|passphrase-fd)"
        r"|secret (?:create|put|set)",
    ),
    Rule(
        r"(?:sudo -S|--password-stdin|--with-token|chpasswd)[^\n|;&<]*<<< *(?P<password>\S)",
        validate_piped_password,
        trigger="<<<",
    ),
    Rule(
        r"(?:auth(?: ?= ?|: )[(\[]|(?i:(?:basic|digest|ntlm)_?auth|credentials?|\blog_?in|sign_?in|authenticate)\("
        rf"|(?:getConnection|PDO|mysqli|mysqli_connect|PlainAuth)\({_CALL_ARGUMENT})"
        rf"""{_CALL_ARGUMENT}(?:Some\()?(?P<password>\\?["'])""",
        validate_call_argument,
    ),
    Rule(rf"(?i:identified(?: with \w+)? by|password) (?P<password>{_QUOTE})", validate_unmarked_password),
)

_PROSE_RULES = (
    Rule(
        rf"(?i:(?:{PASSWORD_LABEL}|\bpwd?){_OWNER}(?:{_COPULA}|(?: \([\w ]+\))?: ))(?P<password>\S)",
        validate_stated_password,
        trigger=rf"(?i:(?:{PASSWORD_LABEL}|\bpwd?)[ '])",
    ),
    Rule(
        rf"(?i:{PASSWORD_LABEL})(?: [\w.'-]+){{1,5}}?(?: is| was|:) (?P<password>\S)",
        validate_distant_password,
        trigger=rf"(?i:{PASSWORD_LABEL}) ",
    ),
    Rule(
        rf"(?i:{PASSWORD_LABEL} |\b(?:creds|credentials|log ?in)(?: (?:are|is|with|as)|:)"
        r" [\w.@-]+(?: / |[:/]))(?P<password>\S)",
        validate_unmarked_password,
    ),
    Rule(
        r"(?P<password>\S+) (?:as|is) (?:the|my|your|our) (?:\w+ )?pass(?:word|phrase)\b",
        validate_unmarked_password,
        trigger=r" pass(?:word|phrase)",
    ),
    Rule(
        rf"(?P<password>{TRANSLATED_PASSWORD_LABEL}"
        r"|(?i:password)(?: (?:è|é|es|ist|est|lautet) | ?(?:是|为|：|は)))",
        validate_translated_password,
        trigger=r"(?i:password)(?: (?:è|é|es|ist) | lautet | est | ?(?:是|为|：|は))",
        has_translated_label=True,
    ),
    Rule(rf"(?P<token>{TRANSLATED_TOKEN_LABEL})", validate_translated_token),
    Rule(
        rf"(?i:(?:token|secret|\bkey){_OWNER}(?: (?:is|was|ist|est|es)(?: now)?:?|:)|{KEY_LABEL}|token|secret)"
        rf" (?P<token>{_QUOTE}?[\w+/=!@#.-]{{10}})",
        validate_stated_token,
        trigger=r"(?i:(?:token|secret|key) (?:(?:for|of|on|to|is|was|ist|est|es)\b"
        rf"|{_QUOTE}?[A-Za-z_-]*\d))",
    ),
)

RULES = (*_FORMAT_RULES, *_CONNECTION_RULES, *_ASSIGNMENT_RULES, *_COMMAND_RULES, *_PROSE_RULES)
