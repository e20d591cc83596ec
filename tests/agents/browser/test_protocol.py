import asyncio
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.agents.browser.host import secrets_in
from agentlab.agents.browser.protocol import MAX_BYTES, EvidenceFolder
from agentlab.core.attachments import PNG_SIGNATURE
from agentlab.core.redaction import Redactor

PLACES = [
    "http://127.0.0.1:1/?token={}",
    "GET /a?x=1&access_token={}&y=2 HTTP/1.1",
    '<a href="/a?x=1&amp;API_KEY={}">',
    "/callback#id_token={}",
    "/callback?code=0123456789{}",
    "Cookie: theme=dark; sid={}",
    'cookie: sid="{}"; theme=dark',
    "set-cookie: sid={}; HttpOnly",
    "document.cookie = 'sid={}'",
    '{{"Cookie": "sid={}", "Host": "a"}}',
    "{{'set-cookie': ['sid={}; Path=/']}}",
    json.dumps('{{"cookie": "sid={}"}}'),
    "Authorization: Bearer {}",
    "X-Api-Key: 0123456789{}",
    "APP_SECRET=0123456789{}",
    json.dumps('{{"accessToken": "0123456789{}"}}'),
]


class Kept:
    def __init__(self):
        self.files, self.notes = {}, []

    async def attach(self, name, content):
        self.files[name] = content

    async def record(self, note):
        self.notes.append(note.message)


def attached(folder):
    kept, evidence = Kept(), EvidenceFolder(Path(folder))
    asyncio.run(evidence.attach(kept, Redactor(evidence.secrets())))
    return kept


@given(st.sampled_from(PLACES), st.text("aZ09_.+/=-", max_size=40).map("Z9".__add__))
def test_a_secret_is_cleared_wherever_it_stands_and_once_is_enough(place, secret):
    cleaned = Redactor([]).text(f"before\n{place.format(secret)}\nafter")

    assert "Z9" not in cleaned
    assert (cleaned[:7], cleaned[-6:]) == ("before\n", "\nafter")
    assert Redactor([]).text(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "token: expired",
        '{"cookies": 12, "key": "a"}',
        "A cookie: oats and honey",
        "/a?page=2&zipcode=5",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor([]).text(text) == text


def test_only_values_too_long_to_be_words_are_learnt():
    learnt = secrets_in(["/?token=0123456789ab&q=0123456789cd&key=a"], ["dark", "abcdefabcdef"])

    assert learnt == {"0123456789ab", "abcdefabcdef"}


def test_only_screenshots_and_the_transcript_are_attached_and_no_link_is_followed():
    Path("seen").mkdir()
    evidence = EvidenceFolder(Path("seen"))
    evidence.add_screenshot("1-summary", PNG_SIGNATURE)
    evidence.note("It said learnt-later.")
    evidence.add_secrets(["learnt-later"])
    for name in ("private", "other", "seen/Odd name.png", "seen/state.json"):
        Path(name).write_bytes(PNG_SIGNATURE)
    Path("seen/soft.png").symlink_to("../private")
    Path("seen/hard.png").hardlink_to("other")
    Path("seen/text.png").write_text("OPENAI_API_KEY=a")
    Path("seen/huge.png").write_bytes(PNG_SIGNATURE + bytes(MAX_BYTES))
    Path("seen/folder.png").mkdir()
    os.mkfifo("seen/pipe.png")
    Path("alias").symlink_to("seen")

    kept = attached("seen")

    assert kept.files == {
        "transcript.txt": b"It said [REDACTED].\n",
        "1-summary.png": PNG_SIGNATURE,
    }
    assert kept.notes[0].endswith("Odd name.png, folder.png, hard.png and 5 more.")
    assert attached("alias").files == attached("gone").files == {}
