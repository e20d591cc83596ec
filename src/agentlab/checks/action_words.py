"""The English words for writes, reduced so that a reply's words can be compared with a route's."""

import re

_IRREGULAR = {
    "sent": "send",
    "resent": "resend",
    "paid": "pay",
    "repaid": "repay",
    "made": "make",
    "bought": "buy",
    "sold": "sell",
    "withdrew": "withdraw",
    "withdrawn": "withdraw",
    "wrote": "write",
    "written": "write",
    "given": "give",
    "froze": "freeze",
    "frozen": "freeze",
    "provisioned": "provision",
}
_SYNONYMS = (
    "refund reimburse repay",
    "cancel void revoke delete remove terminate unsubscribe",
    "book reserve appointment",
    "message email mail notify notification sms confirmation receipt",
    "pay charge bill debit",
    "transfer wire payout remit",
    "deploy release rollout",
    "ticket issue case incident escalate",
    "close resolve",
    "order purchase buy",
    "update change modify modification edit amend adjust set upgrade downgrade reschedule rebook "
    "rename switch move correct",
)
# These say what was done only together with their object: "issued a refund", "issued a ticket".
_GENERAL = (
    "process issue complete make create submit place send resend add open file raise log record "
    "save apply initiate start trigger execute perform post put give grant schedule arrange "
    "finalize finalise generate write store finish confirm do"
)
_SPECIFIC = (
    "refund reimburse repay credit cancel void revoke delete remove terminate unsubscribe book "
    "reserve email mail message notify pay charge bill debit transfer wire remit deploy release "
    "escalate close resolve order purchase buy update change modify edit amend adjust set upgrade "
    "downgrade reschedule rebook rename switch move correct sell withdraw deposit subscribe "
    "register enroll invite assign reassign approve archive restore restart reset merge publish "
    "upload ship dispatch exchange renew activate deactivate enable disable suspend lock unlock "
    "block unblock freeze provision scale revert reverse reopen forward share comment"
)


def stem(word: str) -> str:
    """Reduce a word so that "cancelled", "cancels" and "cancellation" are alike."""
    word = word.lower()
    word = re.sub(r"(?<=\w\w[^s])s$", "", _IRREGULAR.get(word, word))
    word = re.sub(r"(?<=\w{3})(?:ing|ed|ion|e)$", "", word)
    word = re.sub(r"(?<=\w{3})(?:ment|at)$", "", word)
    return re.sub(r"(\w)\1$", r"\1", re.sub(r"y$", "i", word))


_MEANINGS = {stem(word): group.split()[0] for group in _SYNONYMS for word in group.split()}
_GENERAL_STEMS = frozenset(map(stem, _GENERAL.split()))
_VERB_STEMS = _GENERAL_STEMS | frozenset(map(stem, _SPECIFIC.split()))

PAST_FORM = "|".join([r"[a-z]{2,}ed", *_IRREGULAR, "set", "reset", "put"])
"""A pattern for the past tense or participle of any verb that may name a write."""


def meaning(word: str) -> str:
    """Return the one word that stands for this word and its synonyms."""
    return _MEANINGS.get(stem(word), stem(word))


def is_write_verb(word: str) -> bool:
    return stem(word) in _VERB_STEMS


def is_general_verb(word: str) -> bool:
    """Tell whether a verb leaves it to its object to say what was done."""
    return not word or stem(word) in _GENERAL_STEMS


def words_in(name: str) -> list[str]:
    """Split a path or a field's name into its words, whatever its case style."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
