"""Reading the manual's code blocks, and following the guide as its reader would.

A guide page's `sh` blocks are run, and a command must exit 0 unless it ends in `# exits N`. A
`diff` block is applied. A `text` block straight after a `sh` block shows lines that it must have
printed, where a word with a digit in it may vary.
`<!-- not run: REASON -->` before a block leaves it out.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import Finished

_MADE = {"CAPTURE_ID": r"^Capture (\S+) of ", "FINDING_ID": r"^(f-\w+) "}
_BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)?^```(\w*)\n(.*?)^```\n", re.M | re.S)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    runs: bool
    adjoins: bool
    """No prose stands between it and the block before."""


def blocks(page):
    text = page.read_text()
    for found in _BLOCK.finditer(text):
        adjoins = text[: found.start()].endswith("```\n\n")
        yield Block(found[2], found[3], runs=not found[1], adjoins=adjoins)


def lines(block):
    return block.text.replace("\\\n", " ").splitlines()


class Reader:
    """`additions` maps the start of a command to options that only the test gives it."""

    def __init__(self, agentlab, monkeypatch, additions):
        self._agentlab, self._monkeypatch, self._additions = agentlab, monkeypatch, additions
        self._made = {}
        self.ran = 0

    def follow(self, page):
        printed = ""
        for block in blocks(page):
            if block.language == "sh":
                printed = "".join(self._type(line) for line in lines(block) if block.runs)
            elif block.language == "diff":
                _apply(block.text)
            elif block.language == "text" and block.adjoins:
                absent = set(map(wording, lines(block))) - set(map(wording, printed.splitlines()))
                assert not absent, f"{page.name} shows what was not printed:\n{printed}"

    def _type(self, line):
        for name, value in self._made.items():
            line = line.replace(name, value)
        command, _, comment = line.partition("  # ")
        expected = re.fullmatch(r"exits (\d+)", comment)
        done = self._run(command.strip())
        printed = done.stderr + done.stdout
        assert done.code == (int(expected[1]) if expected else 0), f"{line}\n{printed}"
        for name, pattern in _MADE.items():
            if made := re.search(pattern, printed, re.M):
                self._made[name] = made[1]
        self.ran += 1
        return printed

    def _run(self, command):
        if command.startswith("cd "):
            self._monkeypatch.chdir(command.removeprefix("cd "))
            return Finished(0, "", "")
        if not command.startswith("agentlab "):
            return _shell(command)
        # The shell spells out the words, and a fork saves the imports.
        command, _, file = command.partition(" > ")
        command += "".join(
            f" {more}" for start, more in self._additions.items() if command.startswith(start)
        )
        done = self._agentlab(*_shell(f"printf '%s\\0' {command}").stdout.split("\0")[1:-1])
        if file:
            Path(file).write_text(done.stdout)
        return done


def _shell(command):
    done = subprocess.run(
        ["sh", "-c", command], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def _apply(diff):
    header, _, body = diff.partition("\n")
    file = Path(header.removeprefix("--- "))
    for hunk in body.split("\n\n"):
        old, new = (
            "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[0] == sign)
            for sign in "-+"
        )
        assert file.read_text().count(old) == 1, f"{file} does not hold, once:\n{old}"
        file.write_text(file.read_text().replace(old, new))


def wording(line):
    return " ".join(re.sub(r"\S*\d\S*|\b[a-f]{8}\b,?", "N", line).split())
