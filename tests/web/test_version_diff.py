"""What the page of an experiment says has changed in a program."""

import pytest

from agentlab.catalogue.agents import find_agent
from agentlab.core.canonical import sha256
from agentlab.web.version_diff import agent_diff
from tests.support.own_agents import write_files, write_program

LARGE = b"x" * (2**20 + 1)


def changes(before, after):
    return {part.name: part.lines for part in agent_diff(before, after)}


@pytest.mark.parametrize(
    ("name", "content", "last"),
    [
        ("notes", b"caf\xe9\n", ("added", "caf\\xe9")),
        ("notes", b"one\r\n", ("same", "Only its line endings differ.")),
        ("notes", b"\0", ("added", f"Not text; sha256 {sha256(bytes(1))}")),
        ("notes", LARGE, ("added", f"Too large to store; sha256 {sha256(LARGE)}")),
        ("empty", b"", ("added", "An empty file")),
    ],
    ids=["latin-1", "crlf", "binary", "large", "empty"],
)
def test_no_change_to_a_file_goes_unsaid(name, content, last):
    before = find_agent(write_program({"notes": "one\n"}, files=["**"]))
    write_files("agents/mine", {name: content})

    found = changes(before, find_agent("mine"))

    assert (list(found), found[name][-1]) == ([name], last)


def test_a_command_is_shown_without_its_folders(tmp_path):
    def version(*words):
        return find_agent(write_program({}, command=["tool", *words]))

    write_files(tmp_path, {"lab.yaml": "fast"})

    assert changes(version(), version(f"--config={tmp_path}/lab.yaml")) == {
        "Definition": [
            ("same", 'name = "mine"'),
            ("removed", 'command = ["tool"]'),
            ("added", 'command = ["tool", "--config=lab.yaml"]'),
        ],
        "lab.yaml": [("added", "fast")],
    }
    assert list(changes(version("/one/data"), version("/two/data"))) == ["Definition"]
