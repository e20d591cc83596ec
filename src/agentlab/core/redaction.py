"""Define every pattern of a secret, and remove secrets from text and JSON."""

import functools
import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar, get_origin
from urllib.parse import quote

from pydantic import BaseModel

from agentlab.core.canonical import sha256

_QUOTED = r"""\\"((?:[^"\\]|\\[^"])*+)|"((?:[^"\\\n]|\\.)*+)|'([^'\n]*)"""
_IS = r"""\)?\\?["']?[ \t]{0,3}(?:=>|[=:])[ \t]{0,3}(?:\[(?=\\?["']))?"""
_BARE = r"""(?!null\b|none\b|true\b|false\b|[{\[])([^\s"'&,;\\]+)"""
_RANDOM = r"(?=[\w.+/-]{0,40}\d|[A-Za-z]{20})([\w.+/=~-]{8,})"
_COOKIES = r"""([^\s="]{1,200}=(?:(?<==)"[^"\r\n,]*"|[^\n"])*)"""
_PASSWORD = r"password|passwd|passphrase|(?<![a-z])(?:pwd(?!=/)|pass(?==|\\?\": ?\\?\")|pw(?==))"
_NAME = (
    r"secret|token|(?:api|access|secret|private|account|license|auth|encryption)[ _-]?key(?:_base)?"
    r"|(?-i:[A-Z]_KEY)|signature|credentials?|sess(?:ion)?[_-]?id"
)

PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
JWT = r"eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*"
API_KEYS = {
    "an sk- key": (
        "sk- k_live k_test",
        r"sk-(?:[\w-]{20,}|(?=[\w-]{0,19}\d)[\w-]{12,})|[sr]k_(?:live|test)_\w{10,}",
    ),
    "an AWS access key": ("akia asia", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    "a GitHub token": (
        "ghp_ gho_ ghs_ ghu_ ghr_ github_pat",
        r"(?:gh[posur]_|github_pat_)[\w-]{20,}",
    ),
    "a GitLab token": ("glpat-", r"glpat-[\w-]{20,}"),
    "a Slack token": ("xox", r"xox[a-z]-[\w-]{10,}"),
    "a Google API key": ("aiza", r"AIza[\w-]{30,}"),
    "a model provider's key": ("hf_ gsk_ xai- vck_", r"(?:hf_|gsk_|xai-|vck_)[A-Za-z0-9]{30,}"),
    "a trial's token": ("lab_", r"lab_[0-9a-f]{48}\b"),
}
"""The cues and the pattern of each key that its shape alone identifies, by description."""

# Each kind with its cues: the words, in lower case, without one of which it cannot match.
_KINDS: dict[str, tuple[str, str]] = {
    # The look-ahead spares prose ("bearer token is missing") and challenges ("Bearer realm=").
    "bearerToken": (
        "bearer",
        r"(?i)\bbearer[ \t]+(?!tokens?(?![\w~+/=-]|\.\w)|realm=|error=)([\w.~+/=-]+)",
    ),
    "urlPassword": ("@", r'://[^\s/:"]*:([^\s/"]+)@'),
    "password": ("pass pw", rf"(?i)(?:{_PASSWORD}){_IS}(?:{_QUOTED}|(?!(?:yes|no)\)){_BARE})"),
    # "invalid token: expired" is prose, so a bare value after a colon must look random.
    "namedSecret": (
        "secret token key sig credential sess",
        rf"(?i)(?:{_NAME})(?:={_BARE}|{_IS}(?:{_QUOTED}|{_RANDOM}))",
    ),
    "nameAndValue": (
        'value" value\\"',
        rf"(?i)(?:{_PASSWORD}|{_NAME}|authorization|cookie)\\?\",\s{{0,40}}\\?\"value{_IS}(?:{_QUOTED})",
    ),
    "spelledOutSecret": (
        "pass token secret api-key curl",
        r"(?i)--(?:password|token|secret|api-key) +(?!-|is |must |or |and )([^\s\"']+)"
        r"|(?-i:PASSWORD|with password) '([^'\n]+)'|<(?:password|token|secret)>([^<]+)</"
        r"|\bcurl .{0,300}?(?:-u|--user) +[\"']?[^\s:]{1,100}:([^\s\"']+)"
        r"|(?:password|token|secret)%3D((?:[\w.~-]|%(?!26))+)",
    ),
    "urlSecret": (
        "@ /services/t",
        r":([^\s\":@]{1,200})@(?:tcp|unix)\("
        r"|:\\/\\/[^\s/:\"]{0,100}:([^\s\"@]{1,200})@"
        r"|://[\w.%-]{0,100}:(?!\d*[/?#])([^\s\"@]{1,200})@|://([\w-]{20,200})@"
        r"|hooks\.slack\.com/services/([\w/]+)",
    ),
    "requestHeaders": (
        "headers",
        r"(?i)(?<!resp.)(?<!response.)(?<!response)headers"
        rf"{_IS}(?:\w{{1,30}}\()?\{{((?:[^{{}}]|\{{[^{{}}]*+\}})++)\}}",
    ),
    "querySecret": (
        "key= sig= sid= code= auth= session= jwt=",
        r"(?i)[?&#;](?:(?:[\w.-]{1,40}[_.-])?key|si[dg]|auth|jwt|session|code(?==[^\s&]{12}))"
        r"=([^\s\"'&#<>\\]+)",
    ),
    "authorization": (
        "auth",
        rf"(?i)authorization{_IS}\[?\\?[\"']?(?:(?:basic|token|digest|negotiate|apikey) +"
        r"([^\s\"'\\]+)|(?=[\w.+/-]{0,40}\d)([\w.+/=-]{12,}))",
    ),
    "cookie": ("cookie", rf"(?i)cookie{_IS}\[?(?:{_QUOTED}|{_COOKIES})"),
    # Extended logs write a cookie header as one word, with its spaces as + or %20.
    "cookieList": (
        ";+ ;%2",
        r"=([^\s;=\"][^\s;\"]{0,4096}+)(?=;(?:\+|%20|%2520)[\w.-]++=)"
        r"|;(?:\+|%20|%2520)[\w.-]++=([^\s;\"]+)",
    ),
    "sessionCookie": (
        "auth= .aspnet sid= session=",
        r"(?i)(?:\.aspxauth|fedauth|\.aspnet[\w.-]{1,60}|connect\.sid|\w_session)=([^\s;&\"']{16,})",
    ),
    "encodedAuthorization": (
        "bearer+ bearer%2 basic+ basic%2 negotiate+ ntlm+",
        r"\b(?:Bearer|Basic|Negotiate|NTLM)(?:\+|%20|%2520)(?![A-Za-z][a-z]*\b)([\w.~+/=%-]{8,})",
    ),
    "jwt": ("eyj", rf"(?<![\w-])({JWT})"),
    "apiKey": (
        " ".join(cues for cues, _ in API_KEYS.values()),
        rf"\b({'|'.join(shape for _, shape in API_KEYS.values())})",
    ),
    "privateKey": ("-----begin", rf"(?s){PRIVATE_KEY}(.+?)(?:-----END|\Z)"),
}
_CUES = {kind: cues.split() for kind, (cues, _) in _KINDS.items()}

CUES = sorted({cue for cues in _CUES.values() for cue in cues})
"""The lower-case words of which a text must hold one to match any redaction pattern."""
_ANY_CUE = re.compile("|".join(map(re.escape, CUES)))
SECRET_FIELD = re.compile(rf"(?i)(?:{_PASSWORD}|{_NAME}|authorization|cookies?)\Z")
"""The end of a JSON key whose text value is a secret, whatever that value looks like."""
HEADER_FIELD = re.compile(
    r"(?:(?:http[._]?)?req(?:uest)?[._]?)?(?:headers(?:\..+)?|cookies?|authorization)"
    r"|http[._]request[._]header[._].+"
    # As web servers name them: cs(Cookie), csCookie, http_authorization, x-C(sid).
    r"|[\w.@()-]{0,60}(?:cookies?|authorization)(?:[._ -]?headers?|_s)?\)?|x-[CS]\(.+\)"
    r"|[a-z]{2}\([\w-]{0,60}(?:key|token|secret|auth|password|session|signature)[\w-]{0,60}\)",
    re.IGNORECASE,
)
"""The names of fields that hold a request's headers or cookies."""
_SECRET_PARAMETER = (
    r"[\w.-]{0,40}(?:token|key|secret|password|signature|session_?id)|auth|code|jwt|session|si[dg]"
)
SECRET_IN_URL = re.compile(rf"""[?&#;](?:{_SECRET_PARAMETER})=([^\s&#"'<>\\]+)""", re.IGNORECASE)
"""A parameter of an address that a browser was given. Its group is the secret."""
CREDENTIAL_SETTING = re.compile(
    r"api.?key|secret|password|authorization|credential|byok|headers$|(\b|_|access|auth)token$",
    re.IGNORECASE,
)
"""The name of a model setting that could hold a credential."""
SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|DSN", re.IGNORECASE)
"""The name of a variable that may hold a secret."""
CREDENTIAL_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE)$")
"""The name of a variable that plainly holds a credential."""

_NAME_IN_CODE = r"(?:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|pass(?:word|wd|phrase)|token)"
_PAIR = rf"(?i){_NAME_IN_CODE}[\"']?"
_STAND_INS = "none|null|true|false|string|value|password|unused|dummy|ollama|not[_-]needed"
_PLACEHOLDER = (
    rf"(?![<$%{{\[*]|your|redacted|placeholder|xxx|[\w-]*(?:\.{{3}}|…)|(?:{_STAND_INS})(?![\w-]))"
)
# In quotes, anything but the name of a variable.
_VARIABLE = r"(?-i:[A-Z]+|[A-Z\d]+(?:_[A-Z\d]+)+)[\"']"
_QUOTED_IN_CODE = rf"[\"']{_PLACEHOLDER}(?!{_VARIABLE})[^\s\"'{{}}]{{6,}}[\"']"
# With no quotes it has a digit and a letter, and is not used as code uses a name.
_BARE_IN_CODE = r"(?=[\w+/~!@#-]*\d)(?=[\d_]*[a-z])[\w+/~!@#-]{6,}+(?![(\[),]|\.\S| =)"

SECRETS_IN_CODE = {
    "a private key": PRIVATE_KEY,
    **{kind: rf"(?<![\w-])(?:{shape})" for kind, (_, shape) in API_KEYS.items()},
    "a JSON web token": rf"(?<![\w-]){JWT}",
    # Redaction hides whatever follows these words. Source code has names and placeholders there.
    "a bearer token": r"(?i)\bbearer[ \t]+(?=[\w.~+/=-]*\d|[\w~+/=-]{20})[\w.~+/=-]{8,}",
    "basic credentials": r"(?i)authorization\W{1,5}basic[ \t]+[a-z0-9+/]{12,}",
    "a password in an address": rf"(?i)://[^\s/:\"'@]{{0,200}}:{_PLACEHOLDER}[^\s/\"'@]{{1,200}}@",
    "a key or password pair": (
        rf"{_PAIR}((: \w+)?[ \t]*[=:][ \t]*{_QUOTED_IN_CODE}|(=|:[ \t]*){_BARE_IN_CODE})"
    ),
}
"""What must not be saved in a repair, by description. These spare the placeholders in code."""
# Outside code there are no variables, so any word after the sign is the value, unless it is a call.
PAIR_IN_PROSE = rf"{_PAIR}[ \t]*=(?!=)[ \t]*{_PLACEHOLDER}(?![\w.]+[(\[])[^\s\"'`]{{4,}}"


def patterns_for(text: str) -> dict[str, re.Pattern[str]]:
    """Return the patterns that could match this text, by kind. The group of each is the secret."""
    lowered = text.lower()
    # One search is quicker on the short strings that make up most JSON, and slower on long ones.
    if len(lowered) < 100 and not _has_cue(lowered):
        return {}
    present = set(filter(lowered.__contains__, CUES))
    return {kind: _compiled(kind) for kind, cues in _CUES.items() if not present.isdisjoint(cues)}


@functools.lru_cache(maxsize=4096)  # Records repeat their keys, and many of their values.
def _has_cue(lowered: str) -> bool:
    return bool(_ANY_CUE.search(lowered))


@functools.cache
def _compiled(kind: str) -> re.Pattern[str]:
    return re.compile(_KINDS[kind][1])


M = TypeVar("M", bound=BaseModel)

REDACTED = "[REDACTED]"

_URL_CUT_SHORT = re.compile(r'://[^\s/:"]*:([^\s/"@]+)\Z')
# A picture's bytes would match a pattern now and then, by chance.
_BASE64 = re.compile(r"[A-Za-z0-9+/]{2000,}+={0,2}")
_IDENTIFIERS = {"at", "code", "evaluators", "id", "name", "records_field", "sha256"}
"""Fields of the lab's own models by which things are looked up."""

_NO_DIGITS = str.maketrans("", "", string.digits)

_CUES_WITHOUT_DIGITS = [cue.translate(_NO_DIGITS) for cue in CUES]

_Span = tuple[int, int, str]


class Redactor:
    """Replaces known secrets, their SHA-256 hashes and whatever looks like a secret.

    With `patterns` off, only the known ones go.
    All that a user's `own` pattern matches is hidden, whatever groups it has.
    `counts` holds the replacements so far, by kind. Redacted text is not counted again.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        *,
        patterns: bool = True,
        own: Iterable[re.Pattern[str]] = (),
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns, self._own = patterns, tuple(own)
        self._known: dict[str, str] = {}
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Redact these secrets too. Another thread may be redacting meanwhile."""
        known = dict(self._known)
        for secret in filter(None, secrets):
            raw = secret.encode(errors="surrogatepass")
            for spelling in (secret, quote(raw, safe=""), json.dumps(secret)[1:-1]):
                known[spelling] = "secret"
            known[sha256(raw)] = known[sha256(raw).upper()] = "secretHash"
        self._known = known

    def text(self, text: str, *, cut: bool = False, after: str = "") -> str:
        """Redact text.

        `cut` says that it was truncated, so it may end with the start of a secret. `after` is what
        was dropped from before it, in which a secret may have begun.
        """
        text = after + text
        if not (self._known or self._own or cut or (self._patterns and patterns_for(text))):
            return text[len(after) :]
        spans = [*self._whole(text), *(self._cut_short(text) if cut else ())]
        pieces: list[str] = []
        done = len(after)
        # Overlapping finds become one replacement, so hiding one never leaves part of another.
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done or start < done == len(after) < end:
                if text[start:end] == REDACTED:
                    continue
                pieces += [text[done:start], REDACTED]
                self.counts[kind] += 1
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def json(self, value: Any) -> Any:
        """Return a copy of JSON with every string redacted, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.json, value))
        if not isinstance(value, dict):
            return value
        copy: dict[str, Any] = {}
        labels = (item for key, item in value.items() if str(key).lower() in ("name", "key"))
        for key, item in value.items():
            name = self.json(key)
            if name in copy:
                name = f"{name} ({len(copy) + 1})"
            # Headers and variables often come as {"name": "X-Api-Key", "value": ...}.
            label = next(labels, key) if str(key).lower() == "value" else key
            if self._patterns and _is_secret_field(label, item):
                self.counts["secret" if item in self._known else "namedSecret"] += 1
                copy[name] = REDACTED
            else:
                copy[name] = self.json(item)
        return copy

    def model(self, value: M) -> M:
        """Return a model with its text and JSON redacted, or itself if it holds no secret."""
        changed = {}
        for name, field in type(value).model_fields.items():
            if name not in _IDENTIFIERS and get_origin(field.annotation) is not Literal:
                part = getattr(value, name)
                if (redacted := self._part(part)) != part:
                    changed[name] = redacted
        return value.model_copy(update=changed) if changed else value

    def _part(self, part: Any) -> Any:
        if isinstance(part, BaseModel):
            return self.model(part)
        if isinstance(part, list | tuple):
            return type(part)(map(self._part, part))
        return part if isinstance(part, dict) and self._is_clean(part) else self.json(part)

    def _is_clean(self, value: dict[str, Any]) -> bool:
        """Tell in one pass that JSON holds no secret, which is quicker than string by string."""
        text = json.dumps(value, default=str)
        if self._own or any(json.dumps(known)[1:-1] in text for known in self._known):
            return False
        # Without their digits, the words of a page of logs are few.
        words = " ".join(set(text.lower().translate(_NO_DIGITS).split()))
        return not (self._patterns and any(cue in words for cue in _CUES_WITHOUT_DIGITS))

    def _whole(self, text: str) -> Iterator[_Span]:
        for known, kind in self._known.items():
            start = -1
            while (start := text.find(known, start + 1)) >= 0:
                yield start, start + len(known), kind
        searched = self._patterns and not _BASE64.fullmatch(text)
        for kind, pattern in patterns_for(text).items() if searched else ():
            for match in pattern.finditer(text):
                if match[group := match.lastindex or 0]:
                    yield *match.span(group), kind
        for pattern in self._own:
            yield from ((*match.span(), "custom") for match in pattern.finditer(text) if match[0])

    def _cut_short(self, text: str) -> Iterator[_Span]:
        for known, kind in self._known.items():
            for length in range(1, len(known)):
                if text.endswith(known[:length]):
                    yield len(text) - length, len(text), kind
        if match := _URL_CUT_SHORT.search(text):
            yield *match.span(1), "urlPassword"


def _is_secret_field(key: object, value: object) -> bool:
    if not (isinstance(key, str) and isinstance(value, str) and _ends_as_a_secret_name(key[-40:])):
        return False
    is_working_directory = key == "PWD" and value.startswith("/")
    return value not in ("", REDACTED) and not is_working_directory


@functools.lru_cache(maxsize=4096)
def _ends_as_a_secret_name(key: str) -> bool:
    return bool(SECRET_FIELD.search(key))
