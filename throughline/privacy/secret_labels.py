"""The words that label a secret, and the classification of variable names by them.

The `*_LABEL` patterns are valid in both RE2 and `re`.
"""

import re
from enum import IntEnum
from functools import lru_cache


def _build_alternation(labels: str) -> str:
    """Build a pattern for the comma-separated `labels`. Matching is by byte, so it lists each case of a label."""
    words = [label.strip() for label in labels.split(",")]
    spellings = sorted({spelling for word in words for spelling in (word, word.capitalize(), word.upper())})
    # A short Latin label also occurs inside unrelated words.
    short_labels = [word for word in spellings if word.isascii() and len(word) < 8]
    other_labels = [word for word in spellings if word not in short_labels]
    return rf"(?:\b|_)(?:{'|'.join(short_labels)})(?:\b|_)|{'|'.join(other_labels)}"


PASSWORD_LABEL = r"pass(?:word|wd|phrase|code)"
KEY_LABEL = (
    r"(?:api|access|secret|private|account|auth|app|client|master|admin|service|role|license|signing|encryption"
    r"|session|subscription|shared)[_. -]?key"
)
TRANSLATED_PASSWORD_LABEL = _build_alternation(
    """passwort, kennwort, mot de passe, mdp, contraseña, contrasena, contrasenya, clave, senha, palavra-passe,
    parola, parolă, wachtwoord, lösenord, passord, adgangskode, salasana, hasło, haslo, heslo, jelszó, lozinka, geslo,
    şifre, Şifre, sifre, kata sandi, mật khẩu, пароль, пароля, паролем, парола, κωδικός, סיסמה, סיסמא, كلمة المرور,
    كلمة السر, رمز عبور, पासवर्ड, รหัสผ่าน, 密码, 密碼, 口令, パスワード, 暗証番号, 비밀번호, 비번, 암호, 패스워드"""
)
TRANSLATED_TOKEN_LABEL = _build_alternation(
    "schlüssel, clé, jeton, chave, chiave, ключ, токен, секрет, 密钥, 秘钥, 金鑰, 令牌, トークン, APIキー, 토큰, API 키"
)
COLUMN_LABEL = rf"(?i:{PASSWORD_LABEL}|\bpwd|secret|token|{KEY_LABEL})|{TRANSLATED_PASSWORD_LABEL}"


class Sensitivity(IntEnum):
    """How strongly a name implies that its value is a secret."""

    NONE = 0
    POSSIBLE = 1  # Only a long random value is a secret: `weather_key`.
    TOKEN = 2  # A random value of any length is: `token`.
    SECRET = 3  # So is a literal that consists of words: `client_secret`.
    PASSWORD = 4  # So is a single dictionary word: `password`.


_NAME_WORD = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SENSITIVITY_PATTERNS = (
    (Sensitivity.PASSWORD, rf"{PASSWORD_LABEL}\b|\b(?:db|pg|ssh|store|key|require)pass\b|\bpsk\b|\w (?:pwd|pw)\b"),
    (Sensitivity.SECRET, rf"{KEY_LABEL}\b|secret\b|mnemonic\b"),
    (Sensitivity.TOKEN, r"token\b|\b(?:credentials?|creds|auth|authorization|pass|pwd|pw)\b|(?:jsession|phpsess)id"),
    (
        Sensitivity.POSSIBLE,
        r"key\b|\b(?:keys|tokens|secrets|passwords|salt|pepper|hmac|pat|sessionid|gitlab session)\b",
    ),
)
# After a label, these words name a property of the secret and not the secret itself.
_METADATA_SUFFIX = re.compile(
    r"\b(?:file|path|dir|url|uri|endpoint|host|name|id|ids|arn|ref|env|var|field|label|type|kind|header|prefix|length"
    r"|len|min|max|size|count|limit|ttl|timeout|expiry|expires|expiration|age|at|policy|regex|pattern|format|version"
    r"|algorithm|algo|method|mode|hash|digest|sha|fingerprint|hint|error|message|placeholder|prompt|command|cmd|address"
    r"|chars|alphabet|charset|provider|store|backend|encoder|hasher|template|selector|class|column|user|username"
    r"|email|domain)\b"
)
# Before "key" or "token", these words name an identifier and not a credential.
_IDENTIFIER_QUALIFIER = re.compile(
    r"\b(?:cache|foreign|partition|sort|range|row|shard|object|bucket|routing|lookup|index|unique|composite|idempotency"
    r"|dedupe?|public|pub|publishable|host|gpg|query|map|issue|project|translation|lock|page|next|continuation"
    r"|cursor|pagination|sync|cancellation|design|content|file|item|node|group|surrogate|thread|commit|primary"
    r") ?(?:key|token)\b"
)


@lru_cache(maxsize=1024)
def classify_name(name: bytes) -> Sensitivity:
    """Return the sensitivity of a variable name or of a phrase, in any naming convention."""
    words = b" ".join(_NAME_WORD.findall(name)).decode().lower()
    for sensitivity, pattern in _SENSITIVITY_PATTERNS:
        labels = list(re.finditer(pattern, words))
        if not labels or _METADATA_SUFFIX.search(words, labels[-1].end()):
            continue
        suffix = words[labels[-1].end() :]
        if sensitivity <= Sensitivity.TOKEN and _IDENTIFIER_QUALIFIER.search(words):
            return Sensitivity.NONE
        if name.isupper() and words.endswith(" pass"):
            return Sensitivity.PASSWORD
        # DB_PASSWORD_REPLICA is a password, but PASSWORD_STRENGTH and passwordInput usually are not.
        if suffix and not (name.isupper() and labels[-1].start() > 0):
            return Sensitivity(max(Sensitivity.POSSIBLE, sensitivity - 1))
        return sensitivity
    return Sensitivity.NONE
