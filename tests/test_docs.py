import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from agentlab.cli.demo.refund import scripted_model as support_model
from agentlab.core.settings import Settings
from scripts import commands
from tests.support import manual
from tests.support.investigators import LOOK, right_answer
from tests.support.model_server import ModelServer, call, reply
from tests.support.programs import missing
from tests.support.repairing_code import MENDED, SUITE, need_a_sandbox, write_generated_suite

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *ROOT.glob("examples/**/*.md")]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

# The whole try is 240 runs. This one is 24, of which 6 holdout cases are sure to improve.
ADDITIONS = {
    "agentlab explore": "--max-runs 5",
    "agentlab repair validate": f"--suite {SUITE} --repeats 1 --holdout-cases 8",
    "agentlab repair accept": "--yes",
}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def scripted_model(request):
    """It answers `doctor`, `missing-config` and the guide's incident, and gives up on the rest."""
    offered = {tool["function"]["name"] for tool in request.body["tools"]}
    if "report_status" in offered:
        return reply(call("report_status", {"status": "ready"}))
    if offered == {"get_logs", "submit_answer"}:
        look, answer = LOOK, right_answer([])
    elif "get_shop_logs" in offered:
        look = call("get_shop_logs")
        answer = {"diagnosis": "TLS.", "uncertainty": "", "conclusion": "A certificate expired"}
    else:
        return reply("I give up.")
    if not request.results:
        return reply(look)
    errors = [log["id"] for log in request.results[-1]["logs"] if log["level"] == "error"]
    return reply(call("submit_answer", {**answer, "evidenceIds": errors[:1]}))


def test_the_guide_can_be_followed_from_start_to_end(agentlab, monkeypatch):
    *pages, repairs = sorted(ROOT.glob("docs/guide/*.md"))
    Path("tour").mkdir()
    monkeypatch.chdir("tour")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "fixtures/demo", "demo")
    reader = manual.Reader(agentlab, monkeypatch, ADDITIONS)
    agentlab.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    with ModelServer(scripted_model) as model, support_model() as support_url:
        agentlab.environment |= {"OLLAMA_BASE_URL": model.url, "OPENAI_BASE_URL": support_url}
        for page in pages:
            reader.follow(page)
    need_a_sandbox()
    if not shutil.which("ssh-keygen"):
        missing("ssh-keygen")
    write_generated_suite(validation=["bad-release", "overtaken"], holdout=MENDED)
    reader.follow(repairs)

    assert reader.ran > 35


def parse(words):
    """As the real command does, up to the point where it would act."""
    command, words = commands.PROGRAMS[words[0]], words[1:]
    while hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("agentlab", words)


@every_page
def test_every_command_shown_is_one_that_the_lab_takes(page):
    shown = "\n".join(
        line
        for block in manual.blocks(page)
        if block.language == "sh"
        for line in manual.lines(block)
    )
    start = r"(?:^|[ (])(agentlab|agentlab-worker|scripts/lab) "
    for program, rest in re.findall(rf"{start}([^#|>)\n]*)", shown, re.MULTILINE):
        parse([program.replace("scripts/lab", "agentlab"), *shlex.split(rest)])


def test_the_page_of_commands_is_current():
    assert commands.PAGE.read_text() == commands.page(), "Run: python scripts/commands.py"


def test_the_page_of_settings_has_every_setting_with_its_default():
    page = (ROOT / "docs/reference/settings.md").read_text()
    listed = set(re.findall(r"AGENTLAB_\w+", page))
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("scenarios/*/*.yaml"), ROOT / "compose.yaml"]
    read = {name for file in files for name in re.findall(r"AGENTLAB_\w+", file.read_text())}
    fields = {field.alias: field.default for field in Settings.model_fields.values()}
    offered = set(re.findall(r"AGENTLAB_\w+", (ROOT / ".env.example").read_text()))

    assert (offered | set(fields)) - listed == set()
    assert listed - read - set(fields) == set()
    for name, default in fields.items():
        if default and isinstance(default, int | str):
            assert f"| `{name}` | `{1 if default is True else default}` |" in page


def test_the_readme_leads_to_every_page_of_the_manual():
    readme = prose(ROOT / "README.md")

    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT)})" not in readme] == []


@every_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_that_the_code_names_exists():
    folders = ("src", "templates", "scenarios", "examples", "benchmarks", "scripts")
    files = [file for name in folders for file in (ROOT / name).rglob("*") if file.suffix != ".pyc"]
    texts = [file.read_bytes() for file in [*files, *ROOT.iterdir()] if file.is_file()]
    named = {name.decode() for text in texts for name in re.findall(rb"\bdocs/[\w/-]+\.md", text)}

    assert "docs/reference/isolation.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
