"""What a test does when the machine lacks a program that it needs."""

import os

import pytest


def missing(reason):
    """Skip for users, and fail in CI, where everything must really run."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
