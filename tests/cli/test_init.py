"""`agentlab init` on small projects, and running what it writes."""

import io
import json
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agentlab.catalogue.agents import find_agent
from agentlab.repairs.target import Target

BOT = """import os, sys, urllib.request
greeting = open("prompt.txt").read()
with urllib.request.urlopen(os.environ["BILLING_URL"] + "/orders") as reply:
    print(greeting, sys.argv[1], reply.read().decode())
"""
SERVER = """import http.server, sys
class Orders(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open("orders.json", "rb").read())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Orders).serve_forever()
"""
FASTAPI = """from fastapi import FastAPI
app = FastAPI()
@app.get("/orders")
def orders():
    return [1]
"""
PROJECT = {"bot.py": BOT, "prompt.txt": "Hi", "billing.py": SERVER, "orders.json": "[1]"}
MAIN = "import sys\ndef main():\n    print(sys.argv[1])\n"
SCRIPT = '[project]\nname = "Help_Desk"\nscripts = { desk = "desk.cli:main" }\n'


def project(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def written(name="shop"):
    return [
        tomllib.loads(Path(each, f"{name}.toml").read_text()) for each in ("agents", "scenarios")
    ]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"billing.py": FASTAPI},
        {
            "billing.py": "",
            "billing/__init__.py": "",
            "billing/api.py": "from billing.data import ORDERS\n"
            + FASTAPI.replace("[1]", "ORDERS"),
            "billing/data.py": "ORDERS = [1]",
        },
    ],
    ids=["a script with data", "an application", "a package"],
)
def test_the_next_command_runs_the_project_as_it_is(cli, files):
    project({**PROJECT, **files, "tasks.csv": "id,Message\nA 2,{x}\n"})
    Path(".venv").symlink_to(sys.prefix)

    made = cli("init", "--name", "shop", "--state", "BILLING_URL=/orders")

    words = shlex.split(made.stdout.splitlines()[-1].removeprefix("Next: agentlab "))
    assert words == ["explore", "shop", "--agent", "shop"]
    words[0] = "run"  # One clean run shows that the files work.
    assert (ran := cli(*words)).code == 0, ran.stdout + ran.stderr
    shown = cli("show", "latest", "--json").json
    assert (shown["case"], shown["reply"].strip()) == ("shop/A 2", "Hi {x} [1]")
    assert shown["usage"]["toolCalls"] == 1


def test_an_earlier_version_runs_in_the_projects_folder_too(cli):
    project(PROJECT)
    cli("init", "--name", "shop", "--task", "now")
    who = ("-c", "user.name=t", "-c", "user.email=t@t.example")
    for step in (["init"], ["add", "agents", *PROJECT], [*who, "commit", "-m", "First"]):
        subprocess.run(["git", *step], check=True, capture_output=True)
    Path("prompt.txt").write_text("Later")

    ran = cli("run", "shop", "--agent", "shop@git:HEAD", "--json")

    assert ran.json["reply"].strip() == "Hi now [1]"
    target = Target.locate(find_agent("shop"), "prompt.txt")
    assert (target.read(), target.baseline().definition.name) == (b"Later", "shop")


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"bot.py": MAIN, "seed.py": MAIN, "app.py": FASTAPI}, "python3 bot.py {task}"),
        ({"main.py": MAIN, "venv/bin/python": ""}, "venv/bin/python main.py {task}"),
        ({"bot.py": 'import argparse; add("--message")'}, "python3 bot.py --message {task}"),
        ({"desk/__init__.py": "", "desk/__main__.py": MAIN}, "python3 -m desk {task}"),
        (
            {"pyproject.toml": SCRIPT, ".venv/bin/python": "", ".venv/bin/desk": ""},
            ".venv/bin/desk {task}",
        ),
        (
            {"package.json": '{"scripts": {"start": "node lib/go.mjs"}}', "lib/go.mjs": ""},
            "node lib/go.mjs {task}",
        ),
        ({"package.json": "{", "pyproject.toml": "=", "agent.js": ""}, "node agent.js {task}"),
    ],
)
def test_it_proposes_the_projects_command(offline, files, command):
    project(files)

    assert offline("init", "--json").json["command"] == command.split()


@pytest.mark.parametrize(
    "files",
    [
        {"bot.py": "print(input())"},
        {"pyproject.toml": SCRIPT, "src/desk/__init__.py": "", "src/desk/cli.py": MAIN},
    ],
    ids=["on stdin", "a script that is not installed"],
)
def test_the_task_arrives_as_written(cli, files):
    project(files)
    task = 'It\'s "$HOME" {a} \\n é'
    cli("init", "--name", "shop", "--task", task)

    assert cli("run", "shop", "--agent", "shop", "--json").json["reply"].strip() == task


def test_only_names_and_plain_addresses_leave_the_env_file_and_no_code_runs(offline):
    saved = {
        "OPENAI_API_KEY": "sk-s3cret",
        "LLM_URL": "http://127.0.0.1:1/v1",
        "BILLING_URL": "http://billing.example:8000/api",
        "CRM_URL": "https://me:s3cret@crm.example",
        "MAIL_URL": "https://mail.example/?key=s3cret",
        "CHAT_URL": "https://chat.example/services/T01/s3cret",
        "SHOP_URL": "http://${OPENAI_API_KEY}.example",
        "DATABASE_URL": "postgres://me:s3cret@db.example/a",
    }
    reads = "".join(f'os.getenv("{name}")\n' for name in list(saved)[1:])
    default = 'os.environ.get("STOCK_URL", "http://localhost:9")'
    project({"bot.py": f'open("ran", "w")\n{reads}{default}'})
    Path(".env").write_text("".join(f"export {k}={v}\r\n" for k, v in saved.items()), "utf-8-sig")

    made = offline("init", "--name", "shop")

    agent, case = written()
    assert case["setup"]["services"] == {
        "billing": {"variable": "BILLING_URL", "url": saved["BILLING_URL"]},
        "stock": {"variable": "STOCK_URL", "url": "http://localhost:9"},
    }
    assert set(agent["env"]) == saved.keys() - {"BILLING_URL"}
    texts = [made.stdout, made.stderr, *(path.read_text() for path in Path().glob("*/shop.toml"))]
    assert "s3cret" not in "".join(texts)
    assert not Path("ran").exists()


@pytest.mark.parametrize("existing", ["agents/shop.toml", "scenarios/shop.toml"])
def test_it_overwrites_nothing(offline, existing):
    project({**PROJECT, existing: "mine"})

    refused = offline("init", "--name", "shop")

    assert (refused.code, f"{existing} already exists" in refused.stderr) == (4, True)
    assert [path.read_text() for path in Path().glob("*/shop.toml")] == ["mine"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "give --command"),
        ("--command x --name Shop!", "cannot name"),
        ("--command 'x \"'", "Check its quotes"),
        ("--command x --service B", "BILLING_URL="),
        ("--command x --service B=http://me:s3cret@b.example", "credentials"),
        ("--command x --state B=/x", "no service"),
        ("--command x --env KEY=s3cret", "not its value"),
        ("--command x --tasks none.csv", "Cannot read none.csv"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(offline, options, said):
    refused = offline("init", *shlex.split(options))

    assert (refused.code, said in refused.stderr) == (4, True), refused.stderr
    assert "s3cret" not in refused.stderr
    assert not list(Path().glob("*/*.toml"))


def test_on_a_terminal_it_asks_and_enter_takes_the_proposal(offline, monkeypatch):
    project(PROJECT)
    answers = ["shop", "", "localhost:9", "/orders", "MODE", "-", "Refund A-2."]
    terminal = io.StringIO("\n".join(answers) + "\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", terminal)

    made = offline("init")

    agent, case = written()
    assert "[python3 billing.py {port}]" in made.stderr
    assert (agent["command"], agent["env"]) == (["python3", "bot.py", "{task}"], ["MODE"])
    billing = {"variable": "BILLING_URL", "url": "http://localhost:9", "state": "/orders"}
    assert (case["task"], case["setup"]["services"]) == ("Refund A-2.", {"billing": billing})


@pytest.mark.skipif(not shutil.which("node"), reason="It needs Node.")
def test_a_node_project_runs_against_a_server_that_takes_its_port_from_a_variable(cli):
    server = "require('http').createServer((_, r) => r.end('[1]')).listen(process.env.PORT)"
    bot = """const { SHOP_URL } = process.env;
console.log(process.argv[2], await (await fetch(SHOP_URL)).text());"""
    project({"package.json": json.dumps({"name": "@us/shop"}), "server.js": server, "bot.mjs": bot})
    cli("init", "--task", "Go")

    assert cli("run", "shop", "--agent", "shop", "--json").json["reply"].strip() == "Go [1]"
