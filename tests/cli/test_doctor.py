import os
import socket
from pathlib import Path

import pytest

from tests.support.investigators import options
from tests.support.model_server import ModelServer, call, reply


def findings(finished):
    return {each["name"]: each for each in finished.json["checks"]}


def test_doctor_makes_nothing_on_a_new_machine(offline):
    assert offline("doctor").code == 0
    assert not Path("home").exists()


def test_doctor_reports_every_problem_at_once(offline):
    Path("home").write_text("a file")
    for folder in ("agents", "scenarios"):
        Path(folder).mkdir()
        Path(folder, "broken.toml").write_text("=")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/lab"

    found = offline("doctor", "--json", AGENTLAB_DATABASE_URL=url)

    failed = {name for name, each in findings(found).items() if not each["ok"]}
    assert (found.code, failed) == (3, {"Home", "Database", "Cases", "Agents"})
    assert "hunter2" not in found.stdout + found.stderr


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('model = "anthropic:any"', "ANTHROPIC_API_KEY"),
        ('model = "olama:qwen3"', "no provider"),
        ('model = "ollama:qwen3"\n[settings]\ntemprature = 1', "temprature"),
    ],
)
def test_doctor_names_an_agent_that_could_not_run(offline, keys, named):
    Path("agents").mkdir()
    Path("agents/mine.toml").write_text(f'name = "mine"\n{keys}')

    found = offline("doctor", "--json")

    assert found.code == 4
    assert named in findings(found)["Agents"]["detail"]


@pytest.mark.parametrize(
    ("step", "code"), [(reply(call("report_status", {"status": "ready"})), 0), (reply("Hi."), 3)]
)
def test_doctor_makes_one_call_to_a_model_that_it_is_given(offline, step, code):
    with ModelServer(step) as server:
        assert offline("doctor", *options(server)).code == code
        assert offline("doctor", "--base-url", server.url).code == 4

    assert len(server.requests) == 1


def test_dotenv_gives_settings_and_keys_and_the_environment_wins(offline, monkeypatch, tmp_path):
    saved = '# Mine\r\nexport AGENTLAB_HOME="from file"\r\nOPENAI_API_KEY = sk-made-up\r\n'
    Path(".env").write_bytes(saved.encode("utf-8-sig"))

    overridden = findings(offline("doctor", "--json"))
    monkeypatch.delenv("AGENTLAB_HOME")
    found = findings(offline("doctor", "--json"))

    assert overridden["Home"]["detail"] == str(tmp_path / "home")
    assert found["Home"]["detail"] == str(tmp_path / "from file")
    assert "Set: OPENAI_API_KEY." in found["Model"]["detail"]
    assert "OPENAI_API_KEY" not in os.environ
