from pathlib import Path

from tests.support.forging import everything, with_triggers_off
from tests.support.repairs import AGENT, GOOD

SECRET = "sk-made-up-0123456789abcdef"
WORDS = ("--agent", AGENT, "--signal", "slow", "--key", "k", "--summary", "It is slow.")


def test_every_command_prints_one_document_with_the_contracts_fields(cli, held):
    for arguments, state in (
        (("capture", *WORDS), "captured"),
        (("triage", "latest", "--severity", "p0"), "triaged"),
        (("propose", "latest", "--file", "candidates/good.md"), "triaged"),
        (("reject", "latest", "--note", "No."), "rejected"),
        (("reopen", "latest"), "captured"),
        (("supersede", "latest", "--by", held.id), "superseded"),
        (("show", held.id), "validating"),
        (("stale", held.id), "stale"),
    ):
        done = cli("repair", *arguments, "--json")
        assert (done.code, done.json["state"], done.json["occurrences"]) == (0, state, 1)

    idle, good = done.json["candidates"]
    assert (done.json["id"], good["sha256"]) == (held.id, held.held[0])
    assert (idle["verdict"], good["verdict"]) == ("rejected", "hold_for_review")
    assert "did not beat the baseline" in idle["reasons"][0]
    listed = cli("repair", "list", "--json").json["repairs"]
    assert [(each["state"], each["severity"]) for each in listed] == [
        ("superseded", "P0"),
        ("stale", "P2"),
    ]


def test_an_illegal_move_exits_4_and_says_what_to_do(cli, sql, held):
    before = everything(sql)

    refused = cli("repair", "reopen", "latest", "--json")

    assert (refused.code, refused.json["error"]["code"]) == (4, "conflict")
    assert "is validating, and that needs one that is rejected" in refused.json["error"]["message"]
    assert everything(sql) == before


def test_with_no_repairs_each_command_says_how_to_begin(cli):
    assert "repair capture --run" in cli("repair", "list").stdout
    assert "repair capture --run" in cli("repair", "show", "latest").stderr


def test_a_secret_is_refused_by_its_kind_and_never_shown_or_saved(cli, sql, held):
    Path("leaky.md").write_text(f"{GOOD}Use {SECRET}.\n")
    options = "summary key signal expected observed fixed-when target agent run severity".split()  # noqa: SIM905
    before = everything(sql)

    for arguments in (
        *(("capture", *WORDS, f"--{option}", SECRET) for option in options),
        ("capture", *WORDS, SECRET),
        ("reject", "latest", "--note", SECRET),
        ("reject", SECRET),
        ("propose", "latest", "--file", "leaky.md"),
        ("propose", "latest", "--file", "candidates/good.md", "--rationale", SECRET),
    ):
        refused = cli("repair", *arguments)
        assert (refused.code, "an sk- key" in refused.stderr) == (4, True), arguments
        assert "0123456789" not in refused.stdout + refused.stderr

    assert everything(sql) == before


def test_a_damaged_repair_exits_5_and_stops_no_listing(cli, sql, held):
    with_triggers_off(sql, "UPDATE repairs SET state = 'promoted'")
    assert "tampered" in cli("repair", "list").stdout
    assert [cli("repair", each, "latest").code for each in ("show", "verify", "rollback")] == [
        5
    ] * 3

    with_triggers_off(sql, "UPDATE repair_entries SET payload = 'x'")
    assert [cli("repair", each, "latest").code for each in ("show", "verify", "receipt")] == [5] * 3
    assert cli("repair", "list").code == 0
