"""The secrets that other people's logs hold, found quickly enough for millions of lines."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from agentlab.contracts.errors import BadInput
from agentlab.contracts.redaction import PATTERNS, Redactor

_QUOTED = r"""\\"((?:[^"\\]|\\[^"])*+)|"((?:[^"\\\n]|\\.)*+)|'([^'\n]*)"""
_IS = r"""\)?\\?["']?[ \t]{0,3}(?:=>|[=:])[ \t]{0,3}(?:\[(?=\\?["']))?"""
_BARE = r"""(?!null\b|none\b|true\b|false\b|[{\[])([^\s"'&,;\\]+)"""
_RANDOM = r"(?=[\w.+/-]{0,40}\d|[A-Za-z]{20})([\w.+/=~-]{8,})"
_PASSWORD = r"password|passwd|passphrase|(?<![a-z])(?:pwd(?!=/)|pass(?==|\\?\": ?\\?\")|pw(?==))"
_NAME = (
    r"secret|token|(?:api|access|secret|private|account|license|auth|encryption)[ _-]?key(?:_base)?"
    r"|(?-i:[A-Z]_KEY)|signature|credentials?|sess(?:ion)?[_-]?id"
)

# Each kind with the words, in lower case, without one of which it cannot match.
_KINDS: dict[str, tuple[str, re.Pattern[str] | str]] = {
    "bearerToken": ("bearer", PATTERNS["bearerToken"]),
    "urlPassword": ("@", PATTERNS["urlPassword"]),
    "password": ("pass pw", rf"(?i)(?:{_PASSWORD}){_IS}(?:{_QUOTED}|(?!(?:yes|no)\)){_BARE})"),
    # "invalid token: expired" is prose, so a bare value after a colon must look random.
    "namedSecret": (
        "secret token key sig credential sess",
        rf"(?i)(?:{_NAME})(?:={_BARE}|{_IS}(?:{_QUOTED}|{_RANDOM}))",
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
        "key sig code= auth sess jwt",
        r"(?i)[?&](?:key|sig|auth|jwt|session|code(?==[^\s&]{12}))=([^\s\"'&#\\]+)",
    ),
    "authorization": (
        "auth",
        rf"(?i)authorization{_IS}\[?\\?[\"']?(?:(?:basic|token|digest|negotiate|apikey) +"
        r"([^\s\"'\\]+)|(?=[\w.+/-]{0,40}\d)([\w.+/=-]{12,}))",
    ),
    "cookie": ("cookie", rf"(?i)cookie{_IS}\[?(?:{_QUOTED}|([^\s=\"]{{1,200}}=[^\n\"]*))"),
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
    "jwt": ("eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*)"),
    "apiKey": (
        "akia asia aiza sk- k_live k_test ghp_ gho_ ghs_ ghu_ github_pat glpat- xox",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|(?:sk-|gh[posu]_|github_pat_|glpat-)[\w-]{20,}"
        r"|[sr]k_(?:live|test)_\w{10,}|xox[a-z]-[\w-]{10,})",
    ),
    "privateKey": ("-----begin", r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|\Z)"),
}
_COMPILED = {kind: re.compile(pattern) for kind, (_, pattern) in _KINDS.items()}
_CUES = {kind: cues.split() for kind, (cues, _) in _KINDS.items()}
_ALL_CUES = sorted({cue for cues in _CUES.values() for cue in cues})


class Scrubber(Redactor):
    """Tries only the patterns whose words are there. All that `own` patterns match is hidden."""

    def __init__(self, own: Sequence[str]) -> None:
        super().__init__(patterns={}, own=[_compiled(pattern) for pattern in own])

    def suspects(self, texts: Sequence[str]) -> Iterable[int]:
        """The positions of those that could hold a secret. Searching them as one is far quicker."""
        if self._own:
            return range(len(texts))
        lowered = [text.lower() for text in texts]
        whole, ends = "".join(lowered), list(accumulate(map(len, lowered)))
        found = set()
        for cue in _ALL_CUES:
            at = -1
            while (at := whole.find(cue, at + 1)) >= 0:
                found.add(bisect_right(ends, at))
        return sorted(found)

    def text(self, text: str, *, cut: bool = False, after: str = "") -> str:
        present = set(filter((after + text).lower().__contains__, _ALL_CUES))
        if not (present or self._own or cut):
            return text
        self._patterns = {
            kind: _COMPILED[kind] for kind, cues in _CUES.items() if not present.isdisjoint(cues)
        }
        return super().text(text, cut=cut, after=after)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            "invalid_input",
            f"A pattern to redact is not a regular expression: {error}.",
            "Put a backslash before any of ()[]*+? that is meant literally.",
        ) from None
