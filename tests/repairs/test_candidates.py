import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.repairs.candidates import open_repair, propose_files
from agentlab.repairs.history import load_repair
from agentlab.repairs.target import saved_like, text_of
from agentlab.store.files import get_file
from tests.support import repairs
from tests.support.own_agents import write_files, write_program

SAVED = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
MODEL = 'name = "oncall"\nmodel = "openai-chat:scripted"\nbase_url = "http://127.0.0.1:9/v1"\n'


def offer(lab, repair, content):
    """The bytes that were kept."""
    Path("candidate").write_bytes(content)
    *_, digest = propose_files(lab, repair.id, [Path("candidate")]).candidates
    with lab.database.reading() as connection:
        return get_file(connection, digest)


def refusal(lab, repair, content):
    with pytest.raises(BadInput) as raised:
        offer(lab, repair, content)
    return raised.value.message


def on_instructions(lab):
    write_files("agents", {"oncall.toml": f'{MODEL}instructions = "a.md"', "a.md": "Old.\n"})
    return repairs.triaged(lab)


def on_settings(lab):
    write_files("agents", {"oncall.toml": f"{MODEL}[settings]\ntemperature = 1.0\n"})
    return repairs.triaged(lab)


def on_python(lab):
    return repairs.triaged(lab, agent=write_program("print(1)\n"))


def test_instructions_read_the_same_however_they_were_saved(lab):
    repair = on_instructions(lab)
    opened = open_repair(lab, repair.id, "proposed")

    for save in SAVED.values():
        kept = offer(lab, repair, save("Café.\nNew.\n"))
        assert kept == save("Café.\nNew.\n")
        assert opened.target.applied(opened.baseline, kept).instructions == "Café.\nNew.\n"


def test_code_keeps_its_bytes_unless_they_could_not_run(lab):
    python = on_python(lab)
    script = write_program({"a.sh": "echo\n"}, name="shell", command=["sh", "a.sh"])
    shell = repairs.triaged(lab, agent=script)

    for name, save in SAVED.items():
        code = f"print('{name} é')\n"
        assert offer(lab, python, save(code)) == (code.encode() if "16" in name else save(code))
        assert offer(lab, shell, save(f"echo {name}\n")) == f"echo {name}\n".encode()


@pytest.mark.parametrize("start", [on_instructions, on_settings, on_python])
def test_the_targets_own_text_is_no_candidate_however_it_was_saved(lab, start):
    repair = start(lab)
    text = open_repair(lab, repair.id, "proposed").before.decode()

    for save in SAVED.values():
        assert "it would change nothing" in refusal(lab, repair, save(text))


def test_a_toml_candidate_changes_its_settings_and_nothing_else(lab):
    repair, tuned = on_settings(lab), "[settings]\ntemperature = 0.0\n"
    others = {
        "`model`": MODEL.replace("scripted", "larger") + tuned,
        "`base_url`": MODEL.replace(":9/", ":10/") + tuned,
        "`name`": MODEL.replace("oncall", "other") + tuned,
        "`api_key_env`": f'{MODEL}api_key_env = "HOME"\n{tuned}',
        "`instructions`": f'{MODEL}instructions = "../scenarios/case.toml"\n{tuned}',
        "`limits`": f"{MODEL}{tuned}[limits]\nmodel_calls = 99\n",
        "`price`": f"{MODEL}{tuned}[price]\ninput = 0.0\noutput = 0.0\n",
        "is set by the lab": f'{MODEL}{tuned}extra_body = {{ model = "larger" }}\n',
        "changes `model`": 'name = "oncall"\ncommand = ["true"]\n',
        "change nothing": f'{MODEL}description = "New."\n[settings]\ntemperature = 1.0\n',
        "not valid TOML": "[settings",
    }

    for reason, text in others.items():
        assert reason in refusal(lab, repair, text.encode())

    opened = open_repair(lab, repair.id, "proposed")
    agent = opened.target.applied(opened.baseline, offer(lab, repair, (MODEL + tuned).encode()))
    assert agent.files == opened.baseline.files
    assert dict(agent.definition) == dict(opened.baseline.definition) | {
        "settings": {"temperature": 0.0}
    }


def test_what_cannot_be_a_candidate_is_refused_with_all_that_came_with_it(lab):
    repair, key = on_python(lab), "sk-" + "a1" * 12
    unfit = {
        "It is empty": b" \n",
        "not valid Python: invalid syntax on line 2": b"pass\ndef:\n",
        "null bytes.": b"pass\0",
        "not UTF-8 text": b"\xff\xd8\xff",
        "an sk- key": f"KEY = '{key}'\n".encode("utf-16"),
        "larger than the limit": b"#" * (2 << 20),
    }
    Path("fine.py").write_text("print(2)\n")

    for reason, content in unfit.items():
        Path("unfit.py").write_bytes(content)
        with pytest.raises(BadInput) as raised:
            propose_files(lab, repair.id, [Path("fine.py"), Path("unfit.py")])
        assert reason in raised.value.message
        assert "unfit.py" in raised.value.message
        assert key not in raised.value.message
    assert not load_repair(lab, repair.id).candidates


def test_a_candidate_that_is_sure_not_to_start_is_refused_before_it_can_block_a_try(lab):
    repair = repairs.triaged(lab, agent=write_program("def run(): ...\n", python="agent:run"))

    assert "there is no function run" in refusal(lab, repair, b"def other(): ...\n")


def test_the_same_content_is_one_candidate(lab):
    repair = repairs.propose(lab, on_instructions(lab), first="New.\n", second="New.\n")

    assert {name: each.name for name, each in repair.candidates.items()} == {
        sha256(b"New.\n"): "first.md"
    }


@given(st.text("aé✓ \n", max_size=12), st.sampled_from(list(SAVED)), st.sampled_from(list(SAVED)))
def test_saving_like_another_file_changes_the_spelling_and_never_the_text(text, theirs, ours):
    saved = saved_like(SAVED[theirs]("one\ntwo\n"), SAVED[ours](text))

    assert (saved, text_of(saved)) == (SAVED[theirs](text), text)
