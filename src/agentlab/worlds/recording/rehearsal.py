"""A right answer and wrong ones, derived from a case's facts, for `case check` to run."""

from collections.abc import Sequence

from agentlab.captures.filters import NONE
from agentlab.captures.folder import Capture
from agentlab.core.cases import Case
from agentlab.core.models import Json
from agentlab.core.scripts import Read, Rehearsal, Script
from agentlab.worlds.recording.facts import meets
from agentlab.worlds.recording.posing import locate, pose
from agentlab.worlds.recording.tools import tools


def rehearsal_of(case: Case, capture: Capture) -> Rehearsal:
    question, spare = pose(case, 0, capture), locate(case, capture).spare_ids
    decisive = list(dict.fromkeys(found.first_ids[0] for found in question.found))
    records = {name: capture.record(name) or {} for name in (*decisive, *spare)}
    readers = {t.records_field: t.name for t in tools(capture.manifest.app, lambda: capture)}

    def script(
        name: str,
        description: str,
        cited: Sequence[str],
        *,
        read: Sequence[str] = decisive,
        conclusion: str = question.conclusion,
    ) -> Script:
        answer = {
            "diagnosis": description,
            "evidenceIds": list(cited),
            "uncertainty": "This answer was derived from the case, to test its check.",
            "conclusion": conclusion,
        }
        reads = [_read(records[each], readers) for each in read]
        return Script(name=name, description=description, reads=reads, answer=answer)

    others = sorted(set(question.conclusions) - {question.conclusion})
    wrong = [
        script("wrong-conclusion", "Concludes wrongly.", decisive, conclusion=others[0]),
        script("no-citations", "Cites nothing.", []),
        script("no-reading", "Cites records that it never read.", decisive, read=[]),
        script("other-records", "Cites a record that shows no fact.", spare[:1], read=spare[:1]),
        script("padded", "Cites too much besides.", list(records), read=list(records)),
    ]
    for number, rule in enumerate(question.facts, start=1):
        if rest := [name for name in decisive if not meets(rule, records[name])]:
            wrong.append(script(f"without-fact-{number}", "Leaves out one fact.", rest))
    return Rehearsal(right=script("right-answer", "Rests on every fact.", decisive), wrong=wrong)


def _read(record: Json, readers: dict[str | None, str]) -> Read:
    """No tool takes an ID, so a record is asked for by all else that is known of it."""
    if record["kind"] == "log":
        tool, at = readers["logs"], record["timestamp"]
        asked = {"service": record["service"], "messageContains": record["message"][:80]}
    else:
        tool, at = readers["observations"], record["startedAt"]
        status = (record.get("response") or {}).get("status", NONE)
        asked = {"path": record["path"].partition("?")[0], "status": str(status)}
    asked |= {"since": at, "until": at}
    plain = {
        name: text
        for name, text in asked.items()
        if text and text.isprintable() and len(text) < 500
    }
    return Read(tool=tool, arguments=plain, until=record["id"])
