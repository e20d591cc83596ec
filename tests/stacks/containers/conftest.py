"""One base image for all the tests that need a Docker engine."""

import pytest

from tests.support.bakery import need_docker
from tests.support.images import python_image


@pytest.fixture(scope="session")
def built_image():
    need_docker()
    with python_image() as name:
        yield name
