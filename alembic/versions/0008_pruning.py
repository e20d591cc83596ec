"""Let whole things be deleted, but never a part of one, nor what a repair or a kept row needs."""

from alembic import op

revision = "0008"
down_revision = "0007"

# Payloads name things inside JSON that PostgreSQL cannot parse, so whatever is spelt like an ID or
# a hash counts as named. That can only keep too much. The views cost nothing until a delete.
NAMED = """
CREATE FUNCTION hashes_in(payload bytea) RETURNS SETOF text LANGUAGE sql IMMUTABLE AS $$
    SELECT piece FROM string_to_table(encode(payload, 'escape'), '"') piece
    WHERE octet_length(piece) = 64
$$;

CREATE VIEW repair_grounds AS
    SELECT DISTINCT repair_id, found[1] COLLATE "C" AS id
    FROM repair_entries, regexp_matches(
        encode(payload, 'escape'), '[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}', 'g') found;

CREATE VIEW named_files AS
    WITH documents AS (
        SELECT agent_sha256 AS sha256 FROM runs
        UNION SELECT snapshot_sha256 FROM runs WHERE agent_kind = 'person'
        UNION SELECT hashes_in(plan) FROM experiments
        UNION SELECT hashes_in(spec) FROM jobs
        UNION SELECT hashes_in(payload) FROM repair_entries
    )
    SELECT sha256 FROM documents
    UNION SELECT hashes_in(content) FROM files JOIN documents USING (sha256)
    UNION SELECT snapshot_sha256 FROM runs
    UNION SELECT hashes_in(state) FROM trials
    UNION SELECT hashes_in(passed_state) FROM trials
    UNION SELECT hashes_in(payload) FROM events WHERE kind IN ('attachment', 'stage_end');

CREATE VIEW needed_files AS
    SELECT sha256 FROM named_files
    UNION SELECT sha256 FROM agent_versions
    UNION SELECT hashes_in(content) FROM files JOIN agent_versions USING (sha256);
"""

FILES = """
-- Storing a file that is already there locks no row, so a delete waits for every such writer.
CREATE FUNCTION exclude_file_writers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE files IN SHARE ROW EXCLUSIVE MODE;
    RETURN NULL;
END $$;

CREATE FUNCTION keep_needed_files() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT count(*) FROM gone JOIN needed_files USING (sha256)) > 0 THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'that file is still needed';
    END IF;
    RETURN NULL;
END $$;

DROP TRIGGER files_never_change ON files;
CREATE TRIGGER files_never_change BEFORE UPDATE ON files
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER files_go_alone BEFORE DELETE ON files
    FOR EACH STATEMENT EXECUTE FUNCTION exclude_file_writers();
CREATE TRIGGER files_stay AFTER DELETE ON files REFERENCING OLD TABLE AS gone
    FOR EACH STATEMENT EXECUTE FUNCTION keep_needed_files();
"""

WHOLES = """
CREATE FUNCTION require_fresh_sight() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- An older snapshot could miss a row that has come to need what is being deleted.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = TG_TABLE_NAME || ' are deleted only under READ COMMITTED';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION keep_repair_grounds() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM gone JOIN repair_grounds USING (id)) THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'a repair rests on that';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION keep_runs_together() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM attempts WHERE run_id = OLD.id) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'the runs of an experiment are deleted only with it';
    ELSIF EXISTS (SELECT FROM runs WHERE trial_id = OLD.trial_id) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'the runs of a trial are deleted only together';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION refuse_delete_without_experiment() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM experiments WHERE id = OLD.experiment_id) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = TG_TABLE_NAME || ' are deleted only with their experiment';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION refuse_truncate_while_needed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_relation_size('repair_entries') + pg_relation_size('experiments') > 0 THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'experiments or repairs may rest on those ' || TG_TABLE_NAME;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER runs_go_together AFTER DELETE ON runs
    FOR EACH ROW EXECUTE FUNCTION keep_runs_together();
CREATE TRIGGER later_calls_stay AFTER DELETE ON later_calls
    FOR EACH ROW EXECUTE FUNCTION refuse_delete_without_run();
"""

EACH_OF = {
    ("runs", "experiments", "files"): """
        CREATE TRIGGER {table}_go_in_sight BEFORE DELETE ON {table}
            FOR EACH STATEMENT EXECUTE FUNCTION require_fresh_sight()""",
    ("runs", "experiments"): """
        CREATE TRIGGER {table}_stay AFTER DELETE ON {table} REFERENCING OLD TABLE AS gone
            FOR EACH STATEMENT EXECUTE FUNCTION keep_repair_grounds()""",
    ("attempts", "charges"): """
        CREATE TRIGGER {table}_stay AFTER DELETE ON {table}
            FOR EACH ROW EXECUTE FUNCTION refuse_delete_without_experiment()""",
    ("runs", "attempts", "charges"): """
        CREATE TRIGGER {table}_all_stay AFTER TRUNCATE ON {table}
            FOR EACH STATEMENT EXECUTE FUNCTION refuse_truncate_while_needed()""",
}


def upgrade() -> None:
    each = [trigger.format(table=table) for tables, trigger in EACH_OF.items() for table in tables]
    for statements in (NAMED, FILES, WHOLES, *each):
        op.get_bind().exec_driver_sql(statements)
