"""The script of a scripted agent: the reads to make, and the answer to give."""

from agentlab.core.models import Json, Model


class Read(Model):
    """A read of one tool's pages, until the record `until` comes. Without it, one page is read."""

    tool: str
    arguments: Json
    until: str | None = None


class Script(Model):
    name: str
    description: str
    reads: list[Read]
    answer: Json


class Rehearsal(Model):
    """A script that must pass a case and some that must fail, where no bundled agent solves it."""

    right: Script
    wrong: list[Script]
