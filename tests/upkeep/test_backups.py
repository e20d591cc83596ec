import stat
from pathlib import Path

import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.settings import Settings
from agentlab.experiments.lifecycle import start_experiment
from agentlab.store.lab import connect
from agentlab.store.postgres.programs import silent
from agentlab.store.saved_run import load_run
from agentlab.upkeep.backups import DUMP, back_up, restore
from tests.support.captures import write_capture
from tests.support.runs import run
from tests.support.trying import draft


def test_a_lab_comes_back_whole_and_nothing_that_was_waiting_runs_twice(lab, sql, tmp_path):
    capture, folder = write_capture(lab.settings.captures), Path("backup")
    saved = run(lab, case_for_capture(capture.name, lab.settings))
    start_experiment(lab, draft("reference"))
    assert back_up(lab, folder, silent).signing_key
    with pytest.raises(BadInput, match="already exists"):
        back_up(lab, folder, silent)
    with pytest.raises(BadInput, match="not empty"):
        restore(lab, folder, silent)
    sql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    new = connect(Settings(home=tmp_path / "new", database_url=lab.settings.database_url))
    whole = (folder / DUMP).read_bytes()

    (folder / DUMP).write_bytes(whole[:-200])
    with pytest.raises(HarnessFault, match="as it was"):
        restore(new, folder, silent)
    (folder / DUMP).write_bytes(whole)
    restore(new, folder, silent)

    assert load_run(new, "latest") == saved
    assert case_for_capture(capture.name, new.settings) == saved.snapshot.case
    assert new.keyring.seal(b"") == lab.keyring.seal(b"")
    modes = (path.stat().st_mode for path in (folder, new.settings.home / "keys/signing.key"))
    assert list(map(stat.S_IMODE, modes)) == [0o700, 0o600]
    waiting = sql.execute("SELECT DISTINCT status FROM jobs WHERE experiment_id IS NOT NULL")
    assert waiting.fetchall() == [("interrupted",)]
    new.database.close()
