"""A run's files on its page."""

from playwright.sync_api import expect

from agentlab.web.offline import run_html
from tests.support.browser import audit
from tests.support.studio import drawn

PRYING = """<p id="found"></p><script>
fetch("/api/runs").then(() => "read", () => "blocked").then((how) => {
  document.querySelector("p").textContent = `${self.origin} ${how}`;
});
</script>"""


def test_files_are_shown_and_downloaded_and_an_agents_page_is_not_the_workbench(
    page, bench, errors
):
    saved = drawn(bench.lab, {"out/<b> #1.html": PRYING, "book.xlsx": "cells"})
    page.goto(f"/runs/{saved.header.id}")
    page.locator("#activity").get_by_role("link", name="look").click()
    for picture in ("The picture chart.png", "The picture that the agent received"):
        expect(page.get_by_alt_text(picture)).to_have_js_property("naturalWidth", 1)
    expect(page.locator("#activity pre")).to_have_text("one\ntwo")
    audit(page)
    assert 'src="data:image/png;base64,' in run_html(bench.lab, saved.header.id)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download book.xlsx").click()
    assert download.value.path().read_text() == "cells"

    page.get_by_role("link", name="out/<b> #1.html", exact=True).click()
    expect(page.locator("#found")).to_have_text("null blocked")
    assert errors and all("Content Security Policy" in each for each in errors)
    errors.clear()
