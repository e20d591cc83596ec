from pathlib import Path

import pytest

from agentlab.catalogue.agents import find_agent, list_agents
from agentlab.core.errors import BadInput

TAPPED = 'name = "mine"\ncommand = ["true"]\n[tap]\nupstream = "http://127.0.0.1:1/v1"\n'
CAREFUL = 'name = "careful"\nmodel = "openai-chat:mine"\ninstructions = "careful.md"\n'
PRICED = CAREFUL + 'api_key_env = "MY_KEY"\n[price]\ninput = 0\noutput = 0\n'


def write(text=CAREFUL, name="careful.toml", *, told="Read it all.\n", encoding="utf-8"):
    path = Path("agents", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    path.with_name("careful.md").write_bytes(told.encode(encoding))


def test_the_default_is_the_reference_unless_a_model_is_named():
    assert find_agent(None).ref.name == "reference"
    assert find_agent(None, model="ollama:qwen3") == find_agent("ollama:qwen3")


@pytest.mark.parametrize("name", ["careful", "mine", "agents/mine", "agents/mine/agent.toml"])
def test_an_agent_is_found_by_its_name_its_folder_or_its_file(name):
    write(name="mine/agent.toml")

    assert find_agent(name).instructions == "Read it all.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_way_that_files_are_saved_does_not_change_the_version(encoding):
    write()
    before = find_agent("careful").ref
    reordered = "\r\n".join(["# Mine", *reversed(CAREFUL.splitlines())])
    write(reordered, told="Read it all.\r\n", encoding=encoding)

    assert find_agent("careful").ref == before


def test_changing_the_instructions_changes_the_version():
    write()
    before = find_agent("careful").ref
    write(told="Guess.")

    assert find_agent("careful").ref.sha256 != before.sha256


@pytest.mark.parametrize(
    ("model", "priced", "key"),
    [
        ("openai-chat:mine", True, "MY_KEY"),
        ("openai:another", False, "MY_KEY"),
        ("anthropic:another", False, None),
    ],
)
def test_another_model_inherits_neither_the_price_nor_another_providers_key(model, priced, key):
    write(PRICED)

    definition = find_agent("careful", model=model).definition

    assert (definition.price is not None, definition.api_key_env) == (priced, key)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("name = careful", "line 1"),
        ('name = "careful"', "names no model"),
        (CAREFUL + "modle = 1", "`modle` is not a known key"),
        (CAREFUL + '[limits]\nmodel_calls = "3"', "limits.model_calls"),
        (CAREFUL + "[settings]\ntemperature = nan", "[settings]"),
        (CAREFUL + 'api_key_env = "sk-hunter2"', "and not the key"),
        (CAREFUL + 'base_url = "http://me:hunter2@127.0.0.1/v1"', "api_key_env"),
        (CAREFUL + 'base_url = "http://127.0.0.1/v1\\u0007"', "must be an address"),
        (TAPPED + 'variable = "PATH"', "OPENAI_BASE_URL"),
        (CAREFUL.replace("careful.md", "lost.md"), "lost.md"),
        (CAREFUL.replace('"careful"', '"investigator"'), "bundled name"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_file_is_refused_and_listed_with_its_fault(text, named):
    write(text)

    with pytest.raises(BadInput) as refusal:
        find_agent("careful")

    assert named in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert [each.problem for each in list_agents() if not each.bundled] == [str(refusal.value)]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("hastey", "Did you mean hasty"),
        ("x" * 5000, "There is no agent"),
        ("~no-such-user/agent.toml", "Cannot read"),
        ("investigator", "needs a model"),
    ],
    ids=lambda value: value[:20],
)
def test_a_name_that_is_no_agent_is_refused(name, named):
    with pytest.raises(BadInput, match=named):
        find_agent(name)


def test_a_name_that_two_files_claim_is_refused():
    write(name="one.toml")
    write(name="two.toml")

    with pytest.raises(BadInput, match=r"one\.toml and .*two\.toml"):
        find_agent("careful")


def test_a_model_is_never_silently_ignored():
    with pytest.raises(BadInput, match="rule-based"):
        find_agent("hasty", model="ollama:qwen3")


@pytest.mark.parametrize("name", ["blind", "hasty", "reference", "rule-based-chat"])
def test_the_users_own_file_wins_over_a_bundled_agent_of_its_name(name):
    Path("agents").mkdir(exist_ok=True)
    Path(f"agents/{name}.toml").write_text(f'name = "{name}"\ncommand = ["true"]')

    assert find_agent(name).definition.kind == "command"
    assert [each.bundled for each in list_agents() if each.name == name] == [False]
    assert find_agent(None).definition.kind == "rule-based"


def test_an_agent_file_is_found_whatever_the_case_of_its_suffix():
    Path("agents").mkdir(exist_ok=True)
    Path("agents/mine.TOML").write_text('name = "mine"\ncommand = ["true"]')

    assert find_agent("mine").definition.name == "mine"
