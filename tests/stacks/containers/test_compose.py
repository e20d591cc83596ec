"""Passing a project between Compose and the lab, whose YAML libraries differ."""

from agentlab.stacks.containers.compose import read_config, write_config


def test_text_that_compose_would_take_for_a_number_is_quoted():
    written = write_config({"zip": "08901", "id": "1e3", "retries": 3})

    assert written.splitlines() == [b'"id": "1e3"', b'"retries": 3', b'"zip": "08901"']


def test_a_bare_equals_sign_is_text():
    assert read_config("separator: =") == {"separator": "="}
