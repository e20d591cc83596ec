from tests.cli.conftest import cli, offline, second_lab, there  # noqa: F401
