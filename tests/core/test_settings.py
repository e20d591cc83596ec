import pytest

from agentlab.core.errors import BadInput
from agentlab.core.settings import environment, load_settings


def test_a_broken_line_of_the_labs_own_is_refused_without_its_value(tmp_path):
    (tmp_path / ".env").write_text('AGENTLAB_DATABASE_URL="postgresql://me:hunter2@db/lab\n')

    with pytest.raises(BadInput, match="AGENTLAB_DATABASE_URL cannot be read") as refusal:
        load_settings()

    assert "hunter2" not in str(refusal.value)


def test_another_programs_odd_line_is_passed_over_in_silence(tmp_path, caplog):
    (tmp_path / ".env").write_text("if true; then\nFIRST=a\nSECOND=${FIRST}b\n")

    assert environment()["SECOND"] == "ab"
    assert caplog.records == []
