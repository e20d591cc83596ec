"""Make events append-only and finished things immutable, whoever is writing."""

from alembic import op

revision = "0002"
down_revision = "0001"

REFUSALS = """
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation
        USING MESSAGE = 'saved ' || TG_TABLE_NAME || ' never change';
END $$;

-- These two fire afterwards: by then a cascade has removed the run, and a lone delete has not.
CREATE FUNCTION refuse_delete_without_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM runs WHERE id = OLD.run_id) THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = TG_TABLE_NAME || ' are deleted only with their run';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION refuse_truncate_without_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The size, unlike a query, also counts runs that an old snapshot cannot see.
    IF pg_relation_size('runs') > 0 THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = TG_TABLE_NAME || ' are truncated only with their runs';
    END IF;
    RETURN NULL;
END $$;

-- An agent's files are named only inside its manifest, where no foreign key can hold them.
CREATE TRIGGER files_never_change BEFORE UPDATE OR DELETE ON files
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
"""

KEPT_WITH_THE_RUN = """
CREATE TRIGGER {table}_never_change BEFORE UPDATE ON {table}
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER {table}_stay AFTER DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION refuse_delete_without_run();
CREATE TRIGGER {table}_all_stay AFTER TRUNCATE ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_truncate_without_runs();
"""

EVENTS = """
-- Finishing takes the same row lock, so a racing event is either in the seal or refused.
CREATE FUNCTION append_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runs WHERE id = NEW.run_id AND status = 'running' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'only a running run takes events', CONSTRAINT = 'events_while_running';
    END IF;
    SELECT coalesce(max(seq), 0) + 1 INTO NEW.seq FROM events WHERE run_id = NEW.run_id;
    RETURN NEW;
END $$;

CREATE TRIGGER events_append BEFORE INSERT ON events
    FOR EACH ROW EXECUTE FUNCTION append_event();
"""

RUNS = """
CREATE FUNCTION finish_run() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    ending constant text[] := '{status, finished_at, verdict, result, event_count, trace_sha256,
                                seal_version, fingerprint, key_id, public_key, signature}';
BEGIN
    IF OLD.status <> 'running' THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'a finished run never changes';
    ELSIF NEW.status = 'running' OR to_jsonb(NEW) - ending <> to_jsonb(OLD) - ending THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'a run changes only by finishing';
    ELSIF num_nulls(NEW.finished_at, NEW.verdict, NEW.result, NEW.event_count, NEW.trace_sha256,
                    NEW.seal_version, NEW.fingerprint, NEW.key_id, NEW.public_key,
                    NEW.signature) > 0 THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'a run finishes only with its seal';
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        -- An older snapshot could miss an event that has been committed.
        RAISE integrity_constraint_violation
            USING MESSAGE = 'a run finishes only under READ COMMITTED';
    ELSIF NEW.event_count <> (SELECT count(*) FROM events WHERE run_id = NEW.id) THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'a seal must cover every event';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER runs_finish_once BEFORE UPDATE ON runs
    FOR EACH ROW EXECUTE FUNCTION finish_run();
"""

ASSESSMENTS = """
CREATE FUNCTION bind_assessment() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM runs WHERE id = NEW.run_id AND fingerprint = NEW.run_fingerprint;
    IF NOT FOUND THEN
        RAISE integrity_constraint_violation
            USING MESSAGE = 'an assessment must name the fingerprint of a sealed run';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER assessments_bound BEFORE INSERT ON assessments
    FOR EACH ROW EXECUTE FUNCTION bind_assessment();
"""


def upgrade() -> None:
    kept = [KEPT_WITH_THE_RUN.format(table=table) for table in ("events", "assessments")]
    for statements in (REFUSALS, *kept, EVENTS, RUNS, ASSESSMENTS):
        op.execute(statements)
