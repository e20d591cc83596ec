"""Find an event's run by its ID alone.

Given `status = 'running'` too, the planner read the index of open runs, which holds every run that
the same transaction has finished. An import then took the square of its size.
"""

from alembic import op

revision = "0013"
down_revision = "0012"

APPEND_EVENT = """
CREATE OR REPLACE FUNCTION append_event() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    standing text;
BEGIN
    SELECT status INTO standing FROM runs WHERE id = NEW.run_id FOR NO KEY UPDATE;
    IF standing IS DISTINCT FROM 'running' THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'only a running run takes events', CONSTRAINT = 'events_while_running';
    END IF;
    SELECT coalesce(max(seq), 0) + 1 INTO NEW.seq FROM events WHERE run_id = NEW.run_id;
    RETURN NEW;
END $$
"""


def upgrade() -> None:
    op.execute(APPEND_EVENT)
