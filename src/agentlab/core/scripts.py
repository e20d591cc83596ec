"""What a scripted agent is handed in place of knowing anything: reads to make, and an answer."""

from agentlab.core.models import Json, Model


class Read(Model):
    """Pages of one tool, until a record has come. With no `until`, the first page alone."""

    tool: str
    arguments: Json
    until: str | None = None


class Script(Model):
    name: str
    description: str
    reads: list[Read]
    answer: Json


class Rehearsal(Model):
    """For a case that no program can solve: a script that must pass, and some that must fail."""

    right: Script
    wrong: list[Script]
