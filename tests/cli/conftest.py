import logging
import signal
import sys
import uuid
import warnings

import psycopg
import pytest

from agentlab.cli.main import main
from agentlab.core.settings import Settings
from agentlab.store.lab import connect
from agentlab.terminal import output as terminal
from tests.support.commands import Finished


@pytest.fixture
def offline(monkeypatch, capsys, tmp_path):
    """The command's real entry point in this process, which saves a second of imports each time."""
    monkeypatch.setenv("AGENTLAB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("AGENTLAB_DEBUG", raising=False)

    def invoke(*arguments, **variables):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        with monkeypatch.context() as process, warnings.catch_warnings():
            process.setattr(sys, "argv", ["agentlab", *map(str, arguments)])
            process.setattr(terminal, "_document_printed", False)
            process.setattr(logging.root, "handlers", [])
            for name, value in variables.items():
                process.setenv(name, value)
            with pytest.raises(SystemExit) as ended:
                main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Finished(ended.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture
def cli(offline, monkeypatch, lab):
    """The same, on the home and database of `lab`."""
    monkeypatch.setenv("AGENTLAB_DATABASE_URL", lab.settings.database_url)
    return offline


@pytest.fixture
def second_lab(server_url, tmp_path):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, dbname="postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE agentlab")
        url = f"{server_url}&dbname={name}"
        opened = connect(Settings(home=tmp_path / "second", database_url=url))
        yield opened
        opened.database.close()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def there(cli, second_lab):
    settings = second_lab.settings
    variables = {
        "AGENTLAB_HOME": str(settings.home),
        "AGENTLAB_DATABASE_URL": settings.database_url,
    }
    return lambda *arguments: cli(*arguments, **variables)
