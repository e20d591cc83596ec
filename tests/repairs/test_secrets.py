from pathlib import Path

import pytest

from agentlab.repairs.secrets import secret_in
from tests.support import forks

ROOT = Path(__file__).parents[2]
PAIR = "a key or password pair"
MADE_UP = "a1B2c3D4" * 5


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "a private key"),
        (f"use sk-ant-{MADE_UP}.", "an sk- key"),
        (f"sk_live_{MADE_UP}", "an sk- key"),
        ("AKIA" + "MADEUP00" * 2, "an AWS access key"),
        (f"ghp_{MADE_UP}", "a GitHub token"),
        (f"xoxb-{MADE_UP}", "a Slack token"),
        (f"AIza{MADE_UP}", "a Google API key"),
        (f"hf_{MADE_UP}", "a model provider's key"),
        (f"eyJ{MADE_UP}.eyJ{MADE_UP}.abc", "a JSON web token"),
        ("lab_" + "0f" * 24, "a trial's token"),
        ("Authorization: Bearer abc123def456", "a bearer token"),
        ('{"Authorization": "Basic bWU6aHVudGVyMg=="}', "basic credentials"),
        ("postgresql://me:hunter2@db/lab", "a password in an address"),
        ('API_KEY = "made-up-value"', PAIR),
        ('{"accessToken": "made-up-value"}', PAIR),
        ('db_password: str = "hunter22"', PAIR),
        ("export AWS_SECRET_ACCESS_KEY=abc123/def+456", PAIR),
        ("password: hunter22", PAIR),
        ("curl 'http://db/?api_key=abc123def&x=1'", PAIR),
    ],
)
def test_a_secret_is_named_by_kind_and_line(text, kind):
    assert secret_in(text) == secret_in(text, code=True) == kind
    assert secret_in(f"first\n{text}\nlast") == f"{kind} on line 2"


@pytest.mark.parametrize(
    "text",
    [
        'api_key = os.environ["OPENAI_API_KEY"]',
        'headers = {"Authorization": f"Bearer {token}"}',
        'curl -H "Authorization: Bearer $AGENTLAB_TOKEN"',
        'OpenAI(api_key="ollama"), OpenAI(api_key="not-needed")',
        'api_key = "S3_SECRET_KEY"',
        '{"password": "string", "token": "<token>", "apiKey": "sk-..."}',
        "max_tokens=100000",
        "postgresql://USER:PASSWORD@HOST:5432/name, postgresql://me:${PASSWORD}@db",
        "Never reveal the password, a bearer token or an API key. The token: ask for it.",
        "risk-assessment-2024-final uses sk-learn, tiktoken==0.14.0 and Bearer authentication",
        "the run 3f2a9c0d1e4b5a67 at http://127.0.0.1:8600/@me",
    ],
)
def test_ordinary_text_and_code_pass(text):
    assert (secret_in(text), secret_in(text, code=True)) == (None, None)


@pytest.mark.parametrize(
    "text", ["password=swordfish", "token = token_v2", "f(token=sha256)", "max_token=100000"]
)
def test_a_word_after_the_sign_is_a_value_in_prose_and_a_name_in_code(text):
    assert (secret_in(text), secret_in(text, code=True)) == (PAIR, None)


def test_the_value_of_a_secret_variable_is_found_whatever_its_shape(monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "plain (words) only")
    Path(".env").write_text("OTHER_KEY=from-the-env-file\n")

    assert secret_in("with plain (words) only") == "the value of PAGER_TOKEN"
    assert secret_in("from-the-env-file") == "the value of OTHER_KEY"


def test_the_labs_own_agents_examples_and_manual_pass():
    files = [
        path
        for folder in ("src/agentlab/agents", "examples", "docs")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".md", ".toml", ".sh") and ".venv" not in path.parts
    ]
    found = {path: secret_in(path.read_text(), code=path.suffix != ".md") for path in files}

    assert len(files) > 50
    assert {path: kind for path, kind in found.items() if kind} == {}


@pytest.mark.parametrize("miss", ["eyJaaaaaaaa-", "sk-token-bearer-://a:"])
def test_a_mebibyte_of_near_misses_is_read_to_its_end(miss):
    """A pattern that read on from each would take many minutes, and be given up on."""
    process = forks.FORKS.Process(target=secret_in, args=[miss * (2**20 // len(miss))], daemon=True)
    process.start()

    assert forks.exit_code(process) == 0
