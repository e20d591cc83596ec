"""A browser and a workbench for each module, since they take longer to start than a test to run.

Module scope also ends Playwright's event loop before any other test's `asyncio.run`. Package scope
would not: without `__init__.py` it means the whole session.
"""

import pytest
from playwright.sync_api import expect

from tests.browser.workbench import Workbench
from tests.support.browser import WIDE, chromium
from tests.support.commands import PATIENCE

_PATIENCE_MS = PATIENCE * 1000


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def _workbench(tmp_path_factory, databases):
    with Workbench(tmp_path_factory.mktemp("workbench"), databases) as made:
        yield made


@pytest.fixture
def bench(browser, _workbench):
    """Serving, with no runs, jobs, captures or agents of the user's."""
    _workbench.serve()
    yield _workbench
    _workbench.empty()


@pytest.fixture
def errors():
    """What any tab has logged as an error or thrown. A test takes out the ones that it causes."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def context(browser, bench, errors):
    with browser.new_context(base_url=bench.url, viewport=WIDE, reduced_motion="reduce") as made:
        made.set_default_timeout(_PATIENCE_MS)
        made.on("console", lambda message: message.type == "error" and errors.append(message.text))
        made.on("weberror", lambda thrown: errors.append(str(thrown.error)))
        yield made


@pytest.fixture
def page(context):
    return context.new_page()
