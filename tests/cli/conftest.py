import logging
import signal
import sys
import warnings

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
def second_lab(databases, tmp_path):
    with databases.lend() as url:
        opened = connect(Settings(home=tmp_path / "second", database_url=url))
        yield opened
        opened.database.close()


@pytest.fixture
def there(cli, second_lab):
    settings = second_lab.settings
    variables = {
        "AGENTLAB_HOME": str(settings.home),
        "AGENTLAB_DATABASE_URL": settings.database_url,
    }
    return lambda *arguments: cli(*arguments, **variables)
