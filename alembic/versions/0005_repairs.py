"""Add repairs, whose state moves only by a legal entry in a history that is only appended to."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.Text(collation="C")

LEGAL = """CASE kind
    WHEN 'captured' THEN seq = 1 AND (was, state) = ('captured', 'captured')
    WHEN 'recurred' THEN state = was AND was NOT IN ('superseded', 'stale')
    WHEN 'triaged' THEN (was, state) = ('captured', 'triaged')
    WHEN 'consulted' THEN state = was
    WHEN 'proposed' THEN state = was AND was IN ('triaged', 'validating')
    WHEN 'frozen' THEN state = 'validating' AND was IN ('triaged', 'validating')
    WHEN 'evaluated' THEN (was, state) = ('validating', 'validating')
    WHEN 'accepted' THEN (was, state) = ('validating', 'accepted')
    WHEN 'swapping' THEN state = was AND was IN ('accepted', 'promoted')
    WHEN 'unswapped' THEN state = was AND was IN ('accepted', 'promoted')
    WHEN 'promoted' THEN (was, state) = ('accepted', 'promoted')
    WHEN 'rolled_back' THEN (was, state) = ('promoted', 'stale')
    WHEN 'rejected' THEN state = kind AND was IN ('captured', 'triaged', 'validating', 'accepted')
    WHEN 'superseded' THEN state = kind AND was IN ('captured', 'triaged', 'validating', 'accepted')
    WHEN 'stale' THEN state = kind AND was IN ('triaged', 'validating', 'accepted')
    WHEN 'reopened' THEN (was, state) = ('rejected', 'captured')
    ELSE false
END"""

INVARIANTS = """
CREATE FUNCTION append_repair_entry() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    repair repairs;
BEGIN
    SELECT * INTO repair FROM repairs WHERE id = NEW.repair_id FOR NO KEY UPDATE;
    IF (NEW.was, NEW.seq) IS DISTINCT FROM (repair.state, repair.entries + 1) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'an entry must follow the last one of its repair';
    ELSIF NEW.kind NOT IN ('recurred', 'consulted')
        AND repair.swapping <> (NEW.kind IN ('promoted', 'rolled_back', 'unswapped')) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'a swap is announced first, and settled before anything else';
    END IF;
    UPDATE repairs SET
        state = NEW.state,
        entries = NEW.seq,
        swapping = NEW.kind = 'swapping' OR (swapping AND NEW.kind IN ('recurred', 'consulted'))
    WHERE id = NEW.repair_id;
    RETURN NEW;
END $$;

CREATE FUNCTION refuse_move_without_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_trigger_depth() = 1
        AND (TG_OP = 'UPDATE' OR (NEW.state, NEW.entries, NEW.swapping) <> ('captured', 0, false))
    THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'a repair changes only by an entry in its history';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER repair_entries_append BEFORE INSERT ON repair_entries
    FOR EACH ROW EXECUTE FUNCTION append_repair_entry();
CREATE TRIGGER repair_entries_never_change BEFORE UPDATE OR DELETE ON repair_entries
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER repair_entries_all_stay BEFORE TRUNCATE ON repair_entries
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER repairs_move BEFORE INSERT OR UPDATE ON repairs
    FOR EACH ROW EXECUTE FUNCTION refuse_move_without_entry();
CREATE TRIGGER experiments_stay_blind BEFORE UPDATE OF holdout_of ON experiments
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
"""


def required(name, kind, *constraints, **options):
    return sa.Column(name, kind, *constraints, nullable=False, **options)


def seal():
    return [
        required(name, sa.Text) for name in ("fingerprint", "key_id", "public_key", "signature")
    ]


def upgrade() -> None:
    op.create_table(
        "repairs",
        required("id", ID, primary_key=True),
        required("fingerprint", sa.Text),
        required("created_at", sa.DateTime(timezone=True)),
        required("state", sa.Text),
        required("entries", sa.Integer),
        required("swapping", sa.Boolean),
    )
    op.create_index(
        "repairs_one_open",
        "repairs",
        ["fingerprint"],
        unique=True,
        postgresql_where=sa.text("state NOT IN ('superseded', 'stale')"),
    )
    op.create_table(
        "repair_entries",
        required("repair_id", ID, sa.ForeignKey("repairs.id", name="repair_entries_repair")),
        required("seq", sa.Integer),
        required("kind", sa.Text),
        required("was", sa.Text),
        required("state", sa.Text),
        required("payload", sa.LargeBinary),
        *seal(),
        sa.PrimaryKeyConstraint("repair_id", "seq"),
        sa.CheckConstraint(LEGAL, name="repair_entries_legal"),
        sa.CheckConstraint("(seq = 1) = (kind = 'captured')", name="repair_entries_first"),
    )
    op.create_table(
        "reviewers",
        required("id", sa.Text, primary_key=True),
        required("body", sa.LargeBinary),
        *seal(),
    )
    op.add_column(
        "experiments",
        sa.Column("holdout_of", ID, sa.ForeignKey("repairs.id", name="experiments_repair")),
    )
    op.execute(INVARIANTS)
