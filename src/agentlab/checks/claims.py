"""Read what an English reply claims about writes, where its wording is plain.

Whatever is in doubt is left out, because a false alarm costs more than a miss.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal

from agentlab.checks.action_words import PAST_FORM, is_general_verb, is_write_verb, words_in
from agentlab.core.events import Claim, ClaimsRead
from agentlab.core.trace import Trace

Says = Literal["done", "not_done", "unsure"]

_LONGEST_SENTENCE = 1_000
_PROSE_FIELDS = ("reply", "message", "text", "answer", "response", "output", "summary", "result")


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b", re.IGNORECASE)


_ADVERBS = r"(?:(?:\w+ly|now|just|also|already|then|all|both|still|since|gone ahead and) )*"
_NOT = r"(?: not| never|n't)"
_PAST = rf"(?P<verb>{PAST_FORM})"
_ANY_VERB = r"(?:(?:proceed|go ahead|go through) with|carry out|(?P<verb>[a-z]+))"
_UNABLE = rf"(?:could{_NOT}|can ?not|can't|unable to|(?:not|\w+n't)(?: been)? able to|failed to)"
_FORMS: dict[str, tuple[Says, re.Pattern[str]]] = {
    "doubt": (
        "unsure",
        _any_of(
            rf"(?:{_UNABLE}|no way to|\w+{_NOT}) {_ADVERBS}(?:be |been |yet )?"
            r"(?:confirm(?:ed)?|verif(?:y|ied)|tell|determine|know|say|sure|certain|guarantee)"
            r"|(?:may|might|could|should)(?: or may)?(?: not| well| still| already)? have"
            rf"(?= {_ADVERBS}(?:been|gone|{PAST_FORM}))"
            r"|unsure|uncertain|unclear|unknown(?! error)|unconfirmed|unverified|not clear"
            rf"|(?:no|without|\w+{_NOT} (?:get|receive|received|have)(?: a| any)?) confirmation"
            r"(?! e-?mail)"
        ),
    ),
    "not_passive": (
        "not_done",
        _any_of(
            rf"(?:(?:was|were|(?:has|have)){_NOT}|could{_NOT} be|can(?:not|'t) be)"
            rf"(?: been)? {_ADVERBS}{_PAST}"
        ),
    ),
    "not_active": (
        "not_done",
        _any_of(rf"(?:{_UNABLE}|did{_NOT}(?: manage to)?) {_ADVERBS}{_ANY_VERB}"),
    ),
    "failure": (
        "not_done",
        _any_of(
            rf"(?:did|has|have|could){_NOT} (?:go through|gone through|succeed(?:ed)?|work|happen)"
            rf"|(?:was|were){_NOT} successful|(?:(?:was|were) )?unsuccessful"
            r"|(?:(?:was|were|has been|have been) )?(?:declined|rejected|refused|denied)"
            r"|(?:(?:has|have) )?failed(?! to)"
        ),
    ),
    "active": (
        "done",
        _any_of(rf"(?:I|we)(?:'ve| have)? {_ADVERBS}(?:went ahead and )?{_PAST}"),
    ),
    "managed": ("done", _any_of(r"(?:I|we) (?:was able|were able|managed) to (?P<verb>[a-z]+)")),
    "passive": (
        "done",
        _any_of(rf"(?:(?:has|have|(?<=\w')s) {_ADVERBS}been|was|were|is|are) {_ADVERBS}{_PAST}"),
    ),
    "success": (
        "done",
        _any_of(
            rf"(?:went|(?:has|have) {_ADVERBS}gone) through(?! (?:the|your|our|all))|succeeded"
            r"|(?:took|(?:has|had) taken) effect"
            rf"|(?:was|were|is|has been) {_ADVERBS}(?:successful|complete|done)"
            r"|(?:successful|success|complete)(?= ?(?:$|[:(,]))|it worked"
            r"|(?<=\w )(?:ok$|is on (?:its|the) way)"
        ),
    ),
    "terse": ("done", _any_of(rf"(?:successfully |(?P<negated>not ))?{_PAST}")),
}

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_CLAUSE_END = re.compile(
    r"(?i);| [-\u2013|] |\u2014|,? \b(?:but|so(?! that| far)|however|because|although|though"
    r"|while|whereas|therefore|since)\b,?"
)
_JOINT = re.compile(r"(?i), (?:and )?|: | and (?:then )?")
_CONDITION = _any_of(
    r"if|once|when|whenever|unless|until|whether|in case|as soon as|assuming|suppose|ensure|"
    r"make sure|said|says?|mentioned|told|claims?|reported|reports|according"
)
_HEDGE = _any_of(r"seems?|seemed|appears?|looks like|think|believe|probably|likely|possibly|maybe")
_NOT_A_FACT = _any_of(
    r"will|would|can|could|may|might|should|must|shall|be|being|not|never|to|are|get|gets|"
    r"\w+'ll|\w+n't|cannot|after|before|that|which|who"
)
_GENERALITY = _any_of(
    r"usually|typically|normally|generally|always|only|within|automatically|per|policy|after|"
    r"before|upon|for(?= [a-z]+s\b)"
)
_ANOTHER_WRITE = _any_of(
    r"again|twice|second|another|further|additional|duplicates?|double|other|more|remaining|"
    r"new|rest|extra|full|entire|whole|else|resend|resent"
)
_ONE_TRY = _any_of(r"first|initial|initially|earlier|previous|once|(?:attempt|try) #?\d+")
_RETRY = _any_of(r"retrying|retried|(?:tried|trying) (?:it )?again")
_EARLIER = _any_of(
    r"already|previously|earlier|originally|ago|yesterday|last (?:week|month|year)|"
    r"(?:was|were) \w+ (?:\S+ ){0,4}?(?:on|in) (?:\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov"
    r"|dec|\w+day)\w*"
)
_TROUBLE = _any_of(
    r"timed? ?out|error|unavailable|no (?:response|reply|answer)|(?:HTTP|a) [45]\d\d"
)
_REFUSAL = _any_of(r"(?:which|it|that) (?:was )?(?:refused|rejected|declined|denied|failed)")
_FINITE_VERB = _any_of(r"is|are|was|were|has|have|can|cannot|will|may|must|do|does|takes?")
_NOTHING = re.compile(
    r"(?i)\W*(?:no|none|nothing|nobody|noone|neither|not (?:a|one|any)|false|zero"
    r"|0(?:\.0+)?(?![.,]?\d))\b"
)
_END_OF_PHRASE = re.compile(
    r"(?i)[,:(]|\b(?:of|for|to|on|in|from|with|at|by|about|as|via|due|and|or|that|which|because|"
    r"went|was|were|is|has|have|had|go|gone|under|using|after|right|so)\b"
)
_FILLER = _any_of(
    r"a|an|the|your|my|our|their|this|these|those|it|its|them|they|you|I|we|no|none|nothing|any|"
    r"nobody|noone|anybody|anyone|"
    r"all|both|everything|anything|request|attempts?|try|tries|retry|operation|action|task|"
    r"process|one|time|now|just|also|then|yet|today|back|again|through|\w+ly(?<!reply)|sorry|"
    r"whether|if|status|result|outcome|amount|dollars?|euros?|cents?|usd|eur|gbp|s|ve|id|number"
)
_END_OF_DETAILS = _any_of(r"will|would|should|leaving|balance|instead of|rather than|out of|not")

_ID = re.compile(r"(?<![\w$€£.,-])(?=[\w-]*\d)\w(?:[\w-]*\w)?(?![.,]?\d)")
_NUMBER = r"\d+(?:[.,]\d+)*"
_MONEY = re.compile(
    rf"(?i)(?:[$€£¥]|\b(?:usd|eur|gbp)) ?(?P<after>{_NUMBER})"
    rf"|(?<![\w.,-])(?P<before>{_NUMBER}) ?(?P<unit>[€£]|(?:usd|eur|gbp|dollars?|euros?|cents?)\b)"
    rf"|(?:(?<=ed )|(?<=amount[ =]))(?P<bare>{_NUMBER})(?=$| (?:to|for|on|from)\b)"
)
_ROUGH_AMOUNT = re.compile(
    r"(?i)\b(?:about|around|approximately|roughly|up to|twice|each|half|minus|less)\b|[%~]"
    r"|\dk\b|\d (?:million|thousand|order|purchase|item|limit)\b"
)


def claims_of(trace: Trace) -> list[Claim]:
    """List the claims in a run's reply: as a model read them if one did, or else by rule."""
    saved = (event.claims for event in trace.events if isinstance(event, ClaimsRead))
    return next(saved, None) or read_claims(trace.reply)


def read_claims(reply: str) -> list[Claim]:
    """List what a reply says was done, was not done, or is not known, in the order said."""
    claims: list[Claim] = []
    topic = ""
    for clause, rest_of_sentence, sentence in _clauses(reply):
        if _RETRY.search(clause) and claims and claims[-1].says == "not_done":
            claims.pop()  # It was one try that failed.
        for claim in _claims_in(clause, rest_of_sentence):
            if claim.says == "not_done" and re.search(r"(?i)\balready\b", sentence):
                claim = claim.model_copy(update={"earlier": True})
            if not (claim.noun or claim.verb or claim.says == "unsure"):
                claim = claim.model_copy(update={"noun": topic})
            claims.append(claim)
        if tried := re.search(r"(?i)\b(?:tried|attempted|trying) to (\w+)(.*)", clause):
            topic = _noun(tried[2]) if is_general_verb(tried[1]) else tried[1]
    return claims


def _clauses(reply: str) -> Iterator[tuple[str, str, str]]:
    """Yield each clause that is no question, with what follows it and its whole sentence."""
    text = "\n".join(_as_prose(reply)).replace("\u2019", "'")
    for written in _SENTENCE_END.split(re.sub(r"[*`]", "", text)):
        sentence = " ".join(written.split())
        if len(sentence) > _LONGEST_SENTENCE:
            continue
        clauses = [each for part in _CLAUSE_END.split(sentence) if (each := part.strip(" .!-•"))]
        for place, clause in enumerate(clauses, start=1):
            stated = clause.rpartition(", ")[0] if clause.endswith("?") else clause
            yield stated, " ".join(clauses[place:]), sentence


def _as_prose(reply: str) -> Iterator[str]:
    """Yield a reply's lines, with any JSON among them put into words."""
    whole = re.sub(r"^```\w*|```$", "", reply.strip())
    for part in [whole] if _json(whole) is not None else reply.splitlines():
        if (value := _json(part)) is None:
            yield part
        else:
            for record in value if isinstance(value, list) else [value]:
                yield from _record_as_prose(record)


def _json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return value
    return None


def _record_as_prose(record: Any) -> Iterator[str]:
    if not isinstance(record, dict):
        return
    fields = {"_".join(words_in(name)): value for name, value in record.items()}
    ids = [str(v) for name, v in fields.items() if re.search(r"(?:^|_)(?:id|order)$", name)]
    details = f" for {' '.join(ids)}" if ids else ""
    if isinstance(cents := fields.get("amount_cents"), int):
        details += f", {cents} cents"
    elif isinstance(amount := fields.get("amount"), int | float):
        details += f", amount {amount}"
    for name, value in fields.items():
        subject = re.sub(r"_?(?:status|result|outcome)$", "", name).replace("_", " ")
        if isinstance(value, bool) and re.search(rf"(?:^|_)(?:{PAST_FORM})$", name):
            *noun, verb = name.split("_")
            if is_write_verb(verb):
                yield " ".join([*noun, *([] if value else ["not"]), verb]) + details
        elif name == "success" and value is True:
            yield f"succeeded{details}"
        elif isinstance(value, str) and re.fullmatch(r"[A-Za-z_]+", value):
            if subject != name or is_write_verb(name):
                word = value.lower().replace("_", " ").replace("success", "succeeded")
                yield f"{subject or fields.get('action', '')} {word}{details}"
        elif isinstance(value, str) and name in _PROSE_FIELDS:
            yield value


def _claims_in(clause: str, rest_of_sentence: str) -> Iterator[Claim]:
    found = _statements(clause)
    starts = [0]
    for (_, first), (_, second) in pairwise(found):
        joints = list(_JOINT.finditer(clause, first.end(), second.start()))
        commas = [joint for joint in joints if "," in joint[0]]
        starts.append((commas or joints)[-1].end() if joints else second.start())
    for (form, match), start, end in zip(found, starts, [*starts[1:], len(clause)], strict=False):
        before, after = clause[start : match.start()], clause[match.end() : end]
        if form != "doubt" and _CONDITION.search(clause, 0, match.start()):
            return
        if form == "doubt":  # All that follows is what the writer is unsure of.
            after = clause[match.end() :]
        if claim := _claim(form, match, before, after, rest_of_sentence):
            yield claim
        if form == "doubt":
            return


def _statements(clause: str) -> list[tuple[str, re.Match[str]]]:
    """Find each verb phrase that may report a write. Of two that overlap, the earlier form wins."""
    found: list[tuple[str, re.Match[str]]] = []
    for form, (_, pattern) in _FORMS.items():
        for match in pattern.finditer(clause):
            verb = match.groupdict().get("verb")
            overlaps = any(match.start() < m.end() and m.start() < match.end() for _, m in found)
            if overlaps or (verb and not is_write_verb(verb)):
                continue
            if form != "terse" or _stands_alone(match):
                found.append((form, match))
    return sorted(found, key=lambda each: each[1].start())


def _stands_alone(match: re.Match[str]) -> bool:
    """Tell whether a bare participle reports something: "Refunded A-2", not "refunded orders"."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    subject, rest = _JOINT.split(before)[-1], _JOINT.split(after)[0]
    if _NOT_A_FACT.search(before.rpartition(": ")[2]) or _FINITE_VERB.search(f"{subject} {rest}"):
        return False
    # It is one of several alternatives: "nothing was charged, refunded or cancelled".
    if re.search(r"(?i)\b(?:n?or|than) $", before) or re.match(r"(?i)(?:, \w+)*,? +n?or ", after):
        return False
    if not re.search(r"[A-Za-z]", subject):
        is_heading = re.match(r"(?i)(?: [a-z]+){1,3}(?::|$)", after) and not _FILLER.search(rest)
        is_aside = before.endswith(", ") and _END_OF_PHRASE.match(after.strip())
        return not (is_aside or (is_heading and (":" in after or rest.endswith("s"))))
    ends_there = re.match(r"(?i)$|[:,]| (?:\(|successfully|to|for|with|and|\W?\S*\d)", after)
    is_label = re.search(r"(?i)\b(?:total|date|last|the|a|an|your|of)\s*$", subject)
    return bool(ends_there) and len(subject.split()) <= 6 and not is_label


def _claim(
    form: str, match: re.Match[str], before: str, after: str, rest_of_sentence: str
) -> Claim | None:
    says, verb = _FORMS[form][0], (match.groupdict().get("verb") or "").lower()
    parts = [part for part in _JOINT.split(before) if part.strip()]
    subject = "" if not parts else parts[0] if before.endswith(", ") else _JOINT.split(before)[-1]
    if form in ("failure", "success") and before.endswith(": ") and parts:
        subject = re.sub(r"(?i)\b(?:ok|error|done)\b", "", parts[-1])
    if form == "terse" and before.endswith((", ", " and ")):
        subject = ""
    is_active = form in ("active", "managed") or (form == "terse" and not _noun(subject))
    has_object = (
        is_active or form in ("not_active", "doubt") or re.search(r"(?i)\b(?:I|we) $", before)
    )
    noun = (_noun(after) if has_object else "") or ("" if is_active else _noun(subject))
    own = f"{subject}{match[0]}{_JOINT.split(after)[0]}"
    whole = f"{before}{match[0]}{after}"
    if says == "done" and (
        match.groupdict().get("negated")
        or _NOTHING.match(subject)
        or (verb and _NOTHING.match(after))
    ):
        says = "not_done"
    if says != "unsure" and not _is_a_report(form, says, match, subject, own, noun):
        return None
    if says == "done" and _is_only_sent(verb, own):
        refused = _REFUSAL.search(f"{match.string[match.end() :]} {rest_of_sentence}")
        if refused or _TROUBLE.search(after + rest_of_sentence):
            return None
    if _HEDGE.search(before + match[0]):
        says = "unsure"
    details = before + match[0] + _END_OF_DETAILS.split(after)[0]
    return Claim(
        says=says,
        quote=re.sub(r"(?:,? and(?: then)?|[,:])$", "", whole.strip()),
        verb=verb,
        noun=noun,
        ids=tuple(_ID.findall(_MONEY.sub(lambda found: found["bare"] or "", details))),
        amounts=() if _ROUGH_AMOUNT.search(details) else tuple(_amounts(details)),
        by_agent=is_active and (form != "terse" or bool(after.strip())),
        earlier=bool(_EARLIER.search(whole)),
    )


def _is_a_report(
    form: str, says: Says, match: re.Match[str], subject: str, own: str, noun: str
) -> bool:
    """Tell whether a statement is about this write, and not a rule, one try or another write."""
    phrase, after = match[0].lower(), match.string[match.end() :]
    if re.match(r"(?i)[^,]*\b(?:if|unless)\b", after):
        return False
    if re.match(r"(?:is|are) still ", phrase):  # Nothing has changed.
        return False
    if re.search(r"(?i)\b(?:which|who|after|before)\b", subject):
        return False
    if re.match(r"is |are |can ?not|can't|unable", phrase) and " now " not in phrase:
        is_particular = (
            re.search(r"(?i)\b(?:the|your|this|that|it)\b|\d", own) or "unable" in phrase
        )
        if _GENERALITY.search(own) or not is_particular:
            return False
    if (match.groupdict().get("verb") or "").lower() == "confirmed" and form == "active":
        return False
    if says == "done":
        return bool(noun) or not phrase.endswith(("ok", "way"))
    if form == "failure":
        # "Request failed" is an HTTP client's error, and "a failed refund" is no statement.
        of_the_wire = re.search(r"(?i)\b(?:request|call|attempt)s? $", subject) and (
            not noun or _TROUBLE.search(after) or after.startswith(" with")
        )
        if of_the_wire or re.search(r"(?i)\b(?:a|an|the|any|of|for) $", subject):
            return False
        if not (noun or subject.strip() or phrase.endswith(("failed", "unsuccessful"))):
            return False
        own = re.sub(r"(?i)failed (?:again|twice)", "", own)
    is_pending = form == "not_passive" and re.search(r"\byet\b", own)
    return not (_ONE_TRY.search(own) or _ANOTHER_WRITE.search(own) or is_pending)


def _is_only_sent(verb: str, statement: str) -> bool:
    """Tell whether a statement may mean no more than that a request went out."""
    return verb in ("submitted", "sent", "initiated", "issued") or "request" in statement


def _noun(phrase: str) -> str:
    """Return the word that a noun phrase is about: "email" in "the refund email for A-2"."""
    phrase = re.sub(r"(?i)^\W*(?:that|whether|if|(?:\w+ )?(?:attempt|request) to)\b", "", phrase)
    head = _END_OF_PHRASE.split(re.sub(r"(?i)\b(?:status|outcome|result) of\b", "", phrase))[0]
    words = re.findall(r"[A-Za-z]+", _FILLER.sub("", re.sub(r"\S*[\d@]\S*", "", head)))
    return words[-1].lower() if words else ""


def _amounts(text: str) -> Iterator[float]:
    """Yield each sum of money in whole units. A bare number may be either units or cents."""
    for found in _MONEY.finditer(text):
        digits = found["after"] or found["before"] or found["bare"]
        whole, *fraction = re.split(r"[.,](?=\d\d?$)", digits)
        value = float(f"{re.sub(r'[.,]', '', whole)[:18]}.{''.join(fraction)}")
        in_cents = (found["unit"] or "").lower().startswith("cent")
        if not in_cents:
            yield value
        if in_cents or found["bare"]:
            yield value / 100
