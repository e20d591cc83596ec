import json

from tests.support.workbench import configured, workbench

BYTES = {"Content-Type": "application/octet-stream"}


def send(browser, size=2, headers=BYTES):
    body = json.dumps({"files": [{"name": "C:\\logs\\a.log", "size": size}]}) + "\nup"
    return browser.post("/api/captures/import", content=body, headers=headers)


def test_only_a_whole_upload_from_the_workbenchs_own_page_makes_a_capture(lab):
    with workbench(lab) as browser:
        refused = [
            send(browser, size=3),
            send(browser, size=3 << 30),
            send(browser, headers={"Content-Type": "text/plain"}),
            send(browser, headers={**BYTES, "Origin": "http://elsewhere.test"}),
        ]
        made = send(browser).json()

    assert [each.status_code for each in refused] == [400, 413, 415, 403]
    assert [each.name for each in lab.settings.captures.iterdir()] == [made["captureId"]]
    assert (made["logs"], made["files"][0]["name"]) == (1, "a.log")


def test_a_workbench_that_only_shows_takes_no_upload(lab):
    with workbench(configured(lab, local_execution=False)) as browser:
        assert send(browser).status_code == 403
        assert "data-upload" not in browser.get("/captures").text
