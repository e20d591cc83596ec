"""Finding cases whatever their suffix's letter case, and copying a capture beside a new one."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_case_suite_template_and_code_files_are_found_in_any_letter_case(cli):
    shutil.copytree(ROOT / "examples/refunds/scenarios", "scenarios")
    case = Path("scenarios/lost-refund.toml")
    case.write_text(case.read_text().replace("shop.py:", "shop.PY:"))
    case.rename("scenarios/lost-refund.TOML")
    Path("scenarios/shop.py").rename("scenarios/shop.PY")
    Path("scenarios/mine/templates").mkdir(parents=True)
    bundled = ROOT / "scenarios/operator"
    suite = (bundled / "suite.toml").read_text()
    suite = re.sub(r"(?s)\[suites\].*?(?=\n\[|\Z)", '[suites]\nmine = ["own-1"]\n', suite)
    Path("scenarios/mine/suite.Toml").write_text(suite)
    shutil.copy(bundled / "templates/bad-release.toml", "scenarios/mine/templates/own.TOML")
    Path("scenarios/mine/STACK.TOML").write_text("name = 'no case'")

    listed = cli("case", "list", "--json").json

    assert {"lost-refund", "own-1"} <= {each["id"] for each in listed["cases"]}


def test_a_large_capture_is_copied_only_when_asked(cli, monkeypatch):
    monkeypatch.setattr("agentlab.cases.from_capture.LARGE_CAPTURE_BYTES", 1000, raising=False)
    Path("api.log").write_text("2024-06-02 12:30:00 INFO up\n" * 20)
    capture = cli("capture", "import", "api.log", "--json").json["captureId"]

    first = cli("case", "new", "big", "--capture", capture)
    assert first.code == 0 and "kB" in first.stdout and "--copy-large" in first.stdout
    assert [each.name for each in Path("scenarios").iterdir()] == ["big.toml"]

    second = cli("case", "new", "big", "--capture", capture, "--copy-large")
    assert "kB" in second.stdout and Path("scenarios", capture, "evidence.jsonl").exists()
