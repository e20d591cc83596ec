import pytest

from agentlab.core.diffs import diff_lines


@pytest.mark.parametrize("unseen", ["\u200b", "\u202e", "\U000e0041", "\x1b", "\u2028"])
def test_a_character_that_takes_no_room_is_spelt_out(unseen):
    lines = diff_lines("Résumé\tok\n", f"Résumé\to{unseen}k\n")

    assert lines == [("removed", "Résumé\tok"), ("added", f"Résumé\to{ascii(unseen)[1:-1]}k")]


def test_code_after_a_lone_carriage_return_has_a_line_of_its_own():
    assert diff_lines("# a\n", "# a\rerase()\n") == [("same", "# a"), ("added", "erase()")]
