-- Format 2. The first release, which knows format 1, can run beside it on a ledger that it made.

-- In the order in which writers take them. A backup that is under way must not make webhooks wait.
LOCK TABLE stream IN SHARE ROW EXCLUSIVE MODE;
SET LOCAL lock_timeout = '1s';
LOCK TABLE inbox, receipt, batch;
LOCK TABLE message IN SHARE ROW EXCLUSIVE MODE;

-- No caller's temporary table may stand in for one of ours.
SELECT set_config('search_path', current_setting('search_path') || ', pg_temp', true);

-- Each transaction reads its pipeline's row under the pipeline's lock.
CREATE TABLE pipeline (
    name        text PRIMARY KEY,
    -- New whenever a file becomes current. Random, so that a restore cannot repeat one.
    revision    uuid NOT NULL DEFAULT gen_random_uuid(),
    -- False while only commands, such as `ingest`, have used the pipeline.
    has_run     boolean NOT NULL DEFAULT false,
    -- The oldest format whose releases may still write for this pipeline.
    usable_from integer NOT NULL DEFAULT 1,
    -- How many of its events are held.
    held        bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- The file that may apply a pipeline's events. There are several only if they share no input.
CREATE TABLE current_file (
    pipeline text,
    -- A hash of what the file does.
    file     bigint,
    -- Its inputs: topics or their patterns, and the names and scopes of its sources.
    topics   text[] NOT NULL,
    sources  text[] NOT NULL,
    -- The headers, and the parts of a body, that it needs of each source's webhooks.
    kept     text[] NOT NULL,
    -- Set by a rebuild until a replica has the file. No other takes over by itself meanwhile.
    is_awaited boolean NOT NULL DEFAULT false,
    PRIMARY KEY (pipeline, file)
);

-- As in `current_file`. NULL for a replica of the first release.
ALTER TABLE replica ADD file bigint;

-- Keeps a producer from computing an id whose receipt is another's. It changes the keys of receipts,
-- so only a ledger that is new has one, and the first release cannot read that ledger.
CREATE TABLE salt (value uuid PRIMARY KEY);
WITH is_new AS (UPDATE migration SET usable_from = 2 WHERE version = 1 AND applied_at = now() RETURNING 1)
INSERT INTO salt SELECT gen_random_uuid() FROM is_new;

ALTER TABLE receipt
    -- The fingerprint without the trailing zeros of compared numbers, where that is another.
    ADD trimmed bigint,
    -- With no salt: a hash of the pipeline, scope and tenant of a UUID or ULID, which shows a forged one.
    ADD space integer;

ALTER TABLE inbox
    -- The handlers that wanted the event. A retry must not finish it without one of them.
    ADD handlers text[],
    -- When it first came, numbered as a receipt's entry is.
    ADD arrival bigint,
    -- The key of the missing row that it waits for. Empty if that row is there, and did not help.
    ADD awaited text[],
    -- As a receipt's. A failing record with the same one, and the same key, gets no row of its own.
    ADD fingerprint bigint,
    -- For each stream that has had such a repeat, the offset after its last.
    ADD repeats jsonb,
    -- The key and the name of its entity, its `event.sequence`, and its time in microseconds since 1970.
    ADD entity uuid,
    ADD entity_name text,
    ADD sequence bigint,
    ADD event_time bigint,
    -- Under an `order`, its place among its entity's events: its number, or when it came.
    ADD turn bigint,
    -- For a failure of a backfill, the handlers that are to run.
    ADD only_handlers text[],
    -- Whether the event has been applied for the others, so that `receipt_key` is not its own.
    ADD is_addition boolean,
    -- When it last failed in a new way. Consent that is older was given to something else.
    ADD cause_changed_at timestamptz;
CREATE INDEX ON inbox (entity, turn, id) WHERE entity IS NOT NULL;

CREATE FUNCTION note_changed_cause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.cause_changed_at := pg_catalog.clock_timestamp();
    RETURN NEW;
END $$;
CREATE TRIGGER changed_cause BEFORE UPDATE ON inbox FOR EACH ROW
WHEN (NEW.state IN ('waiting', 'dead')
      AND (OLD.state, OLD.reason, OLD.handler, OLD.subject, OLD.sqlstate) IS DISTINCT FROM (NEW.state, NEW.reason, NEW.handler, NEW.subject, NEW.sqlstate))
EXECUTE FUNCTION note_changed_cause();

-- A dead letter carries a record as it came. The bytes go once it is sent.
ALTER TABLE message
    ADD failure bigint,
    ADD record_key bytea,
    ADD record_headers bytea,
    ADD record_body bytea;

-- A held event has not failed. The "offset" of one element of a split record is stored as a
-- negative number, with its index in the lowest 14 bits.
CREATE OR REPLACE VIEW failures AS
SELECT pipeline, id, state, reason, handler, subject, sqlstate, event_id, event_type, tenant, source, topic, nullif(partition, -1) AS partition,
       CASE WHEN "offset" < 0 THEN ~"offset" >> 14 ELSE "offset" END AS "offset", received_at, attempts, next_attempt_at,
       CASE WHEN "offset" < 0 THEN ~"offset" & 16383 END AS element
FROM inbox WHERE state NOT IN ('accepted', 'held');

-- How far an entity of an ordered source has got. The row is also the entity's lock.
CREATE TABLE entity (
    -- Derived from the pipeline, the scope, the tenant and the entity's name.
    key       uuid PRIMARY KEY,
    -- As in `business_key`.
    owner     bigint NOT NULL,
    scope     text NOT NULL,
    -- The number that is due. NULL under `order: arrival`.
    next      bigint,
    -- Those that were imported, skipped, or used up ahead of it.
    numbers   jsonb,
    held      bigint NOT NULL DEFAULT 0,
    -- The first turn among its held events. Under `order: arrival`, the failures that hold them count too.
    front     bigint,
    -- While it has held events: `number`, `failure`, or `release` once the first one's turn has come.
    waits_for text,
    since     timestamptz
) WITH (fillfactor = 60);
CREATE INDEX ON entity (owner, waits_for, since) WHERE waits_for IS NOT NULL;

-- A partition that has met the limit on held events, and the offset at which it pauses.
CREATE TABLE search (
    stream   bigint PRIMARY KEY,
    pipeline text NOT NULL,
    until    bigint NOT NULL
);

-- The events of one entity that one batch has applied, packed. They are kept as long as their receipts.
CREATE TABLE timeline (
    entity uuid NOT NULL,
    batch  bigint NOT NULL,
    events bytea NOT NULL
);
ALTER TABLE timeline ALTER events SET STORAGE EXTERNAL;
CREATE INDEX ON timeline (entity);

-- Since when a source has had this `event.entity`.
CREATE TABLE timeline_start (
    pipeline text,
    source   text,
    entity   text NOT NULL,
    since    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, source)
);

-- The keys of erased entities, and hashes of those of their payloads that had no id.
CREATE TABLE erased (
    key       uuid PRIMARY KEY,
    erased_at timestamptz NOT NULL DEFAULT now()
);

-- What became of the columns of merged rows, as JSON. An item of `beaten_by` whose handler has its
-- highest bit set holds a place in this array, counted from 0, instead of a rank.
ALTER TABLE batch ADD notes text[];

-- True for retries that later events may have overtaken. They lose ties, in a rebuild too.
ALTER TABLE batch ADD is_late boolean;

-- The merged rows whose values wait in `guard`, under the same key, because they do not make a row yet.
CREATE TABLE partial_row (
    key      uuid PRIMARY KEY,
    pipeline text NOT NULL,
    -- Of the table.
    name     text NOT NULL,
    since    timestamptz NOT NULL DEFAULT now(),
    -- Whose events have brought its values. A NULL stands for events that have no entity.
    entities uuid[] NOT NULL
);

-- Which handlers have missed events.
CREATE TABLE handler (
    pipeline        text,
    name            text,
    sources         text[] NOT NULL DEFAULT '{}',
    -- Whether a current file has it.
    is_active       boolean NOT NULL DEFAULT false,
    -- Whether events were applied while none had, and no backfill has made up for that.
    lacks_events    boolean NOT NULL DEFAULT false,
    -- What its last whole backfill has covered.
    backfilled      jsonb,
    -- A rebuild has run it for the events of the batches up to this one.
    rebuilt_through bigint NOT NULL DEFAULT 0,
    -- A hash of which events it wanted then.
    rebuilt_filters bigint,
    PRIMARY KEY (pipeline, name)
);

-- A backfill or a rebuild that has not ended. A rebuild has schemas of its own, named after its id.
CREATE TABLE job (
    id           bigint PRIMARY KEY,
    pipeline     text NOT NULL,
    kind         text NOT NULL,
    handlers     text[] NOT NULL,
    tables       text[] NOT NULL,
    -- Only the same file, with the same options, can go on from `cursor`.
    settings     text NOT NULL,
    cursor       jsonb,
    -- The process that runs it, which renews `seen_at`. NULL once that has stopped.
    owner        uuid,
    seen_at      timestamptz NOT NULL DEFAULT now(),
    started_at   timestamptz NOT NULL DEFAULT now(),
    who          text NOT NULL,
    done         bigint NOT NULL DEFAULT 0,
    total        bigint NOT NULL DEFAULT 0,
    seconds_left bigint
) WITH (fillfactor = 50);

-- Bulk work that a person has asked of the console. Any console of the pipeline takes it up.
CREATE TABLE queued_job (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline   text NOT NULL,
    kind       text NOT NULL,
    request    jsonb NOT NULL,
    -- As in `current_file`, of the console that was asked.
    file       bigint NOT NULL,
    who        text NOT NULL,
    -- `queued`, `running`, `done`, `failed` or `cancelled`.
    state      text NOT NULL DEFAULT 'queued',
    -- As in `job`.
    owner      uuid,
    seen_at    timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz NOT NULL DEFAULT now(),
    done       bigint NOT NULL DEFAULT 0,
    total      bigint NOT NULL,
    -- What it has come to so far.
    report     jsonb NOT NULL DEFAULT '{}',
    -- The part of that which quotes events or rows. `erase` removes it.
    quotes     jsonb NOT NULL DEFAULT '{}'
);

-- What one replica has done in the seconds before `at`, for the console's charts.
CREATE TABLE activity (
    pipeline text NOT NULL,
    at       timestamptz NOT NULL DEFAULT now(),
    replica  uuid NOT NULL,
    millis   bigint NOT NULL,
    -- Events by outcome: applied, duplicate, conflict, ignored, failed and held.
    outcomes bigint[] NOT NULL,
    lag      bigint NOT NULL,
    -- The counts of its sources, handlers and destinations.
    parts    jsonb NOT NULL,
    PRIMARY KEY (pipeline, at, replica)
);

-- The sources that a person has paused. An empty name stands for all.
CREATE TABLE pause (
    pipeline text,
    source   text,
    reason   text,
    who      text NOT NULL,
    since    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, source)
);

-- Under `limits.events_per_second`, until when the pipeline has used up its rate.
CREATE TABLE throttle (
    pipeline text PRIMARY KEY,
    until    timestamptz NOT NULL
) WITH (fillfactor = 50);

-- The triggers that a rebuild fires send no message.
CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER silent_in_rebuild BEFORE INSERT ON message FOR EACH ROW
WHEN (current_setting('counterfoil.rebuilding', true) = 'on') EXECUTE FUNCTION skip_row();

-- `part` and `meaning` stay, as the text that the first release reads and writes. In its rows these
-- columns are NULL, until a later release starts with a file that means the same.
ALTER TABLE definition
    -- `topic_identity`, `source_identity`, `key_and_rank`, `business_key` or `order`.
    ADD kind text,
    -- Of the topic, the source or the handler.
    ADD name text,
    -- Once the file no longer has it. Its keys stay, so it must come back unchanged.
    ADD is_retired boolean,
    -- The selectors and types that it is made of.
    ADD terms jsonb;

-- `what` stays, as a note for people. NULL in the rows of the first release.
ALTER TABLE decision ADD kind text, ADD details jsonb;

-- The rest holds the first release to what it cannot know of. Later releases set `counterfoil.format`
-- in each transaction, so that none of these triggers runs for them.

-- Tells it from a person: each of its transactions holds this lock.
CREATE FUNCTION is_counterfoil() RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND classid = 1667657580)
$$;

CREATE FUNCTION runs_current_file(pipeline_name text) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT EXISTS (
        SELECT FROM current_file JOIN replica USING (pipeline, file)
        WHERE pipeline = pipeline_name AND seen_at > now() - interval '6 seconds'
    )
$$;

CREATE FUNCTION refuse_if_shut_out() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    pipeline_name text;
BEGIN
    IF TG_TABLE_NAME = 'batch' THEN
        pipeline_name := (SELECT l.pipeline FROM layout l WHERE l.id = NEW.layout);
    ELSE
        pipeline_name := coalesce(NEW.pipeline, OLD.pipeline);
    END IF;
    IF EXISTS (SELECT FROM pipeline p WHERE p.name = pipeline_name AND p.usable_from > 1) AND is_counterfoil() THEN
        RAISE invalid_transaction_state USING MESSAGE =
            'a later release has shut this one out of the pipeline; run that release, or roll back with `counterfoil accept FILE change`';
    ELSIF EXISTS (SELECT FROM pause p WHERE p.pipeline = pipeline_name) AND is_counterfoil() THEN
        RAISE invalid_transaction_state USING MESSAGE = 'the pipeline is paused; a later release can end that with `counterfoil resume FILE`';
    END IF;
    RETURN coalesce(NEW, OLD);
END $$;

-- Its own `accept change` lets it in again, and leaves no file current. The text is that release's own.
CREATE FUNCTION heed_accepted_change() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF NEW.what ~ '^accepted that the (identity|key and rank|business key) of ' THEN
        UPDATE pipeline SET usable_from = 1, revision = gen_random_uuid() WHERE name = NEW.pipeline;
        DELETE FROM current_file f WHERE f.pipeline = NEW.pipeline;
    END IF;
    RETURN NEW;
END $$;

-- Only during a rolling update. After a rollback, its file is the one that counts.
CREATE FUNCTION refuse_retry_without_handler() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF EXISTS (
        SELECT FROM receipt r JOIN batch b ON b.id = r.entry >> 20 JOIN layout l ON l.id = b.layout
        WHERE r.key = OLD.receipt_key AND b.applied_at = now() AND NOT l.handlers @> OLD.handlers
    ) AND (OLD.received_at > now() - interval '1 minute' OR runs_current_file(OLD.pipeline)) THEN
        RAISE invalid_transaction_state USING MESSAGE =
            format('failure %s waits for a handler that this file lacks, and is left to the later release', OLD.id);
    END IF;
    RETURN coalesce(NEW, OLD);
END $$;

-- It registers its destinations and definitions every ten seconds.
CREATE FUNCTION keep_retired() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    revives boolean;
BEGIN
    IF TG_TABLE_NAME = 'destination' THEN
        revives := OLD.is_retired AND NOT NEW.is_retired;
    ELSE
        revives := EXISTS (
            SELECT FROM definition d WHERE (d.pipeline, d.part, d.meaning) = (NEW.pipeline, 'retired: ' || NEW.part, NEW.meaning)
        );
    END IF;
    RETURN CASE WHEN NOT (revives AND runs_current_file(NEW.pipeline) AND is_counterfoil()) THEN NEW END;
END $$;

DO $$
DECLARE
    guard record;
BEGIN
    FOR guard IN SELECT * FROM (VALUES
        ('shut_out', 'INSERT OR UPDATE OR DELETE ON stream', 'true', 'refuse_if_shut_out'),
        ('shut_out', 'UPDATE OR DELETE ON inbox', 'true', 'refuse_if_shut_out'),
        -- It may still store webhooks, which a later release then applies.
        ('shut_out_of_parking', 'INSERT ON inbox', 'NEW.state <> ''accepted''', 'refuse_if_shut_out'),
        ('shut_out', 'INSERT ON batch', 'true', 'refuse_if_shut_out'),
        ('shut_out', 'INSERT OR UPDATE ON pruned', 'true', 'refuse_if_shut_out'),
        ('shut_out', 'INSERT ON layout', 'true', 'refuse_if_shut_out'),
        ('accepted_change', 'INSERT ON decision', 'true', 'heed_accepted_change'),
        ('removed_by_retry', 'DELETE ON inbox', 'OLD.handlers IS NOT NULL', 'refuse_retry_without_handler'),
        ('resolved_by_retry', 'UPDATE ON inbox', 'OLD.handlers IS NOT NULL AND NEW.state = ''resolved''', 'refuse_retry_without_handler'),
        ('keep_retired', 'INSERT ON definition', 'true', 'keep_retired'),
        ('keep_retired', 'UPDATE ON destination', 'true', 'keep_retired')
    ) AS guards (name, events, condition, function) LOOP
        EXECUTE format(
            'CREATE TRIGGER %I BEFORE %s FOR EACH ROW
             WHEN (coalesce(current_setting(''counterfoil.format'', true), '''') = '''' AND %s) EXECUTE FUNCTION %I()',
            guard.name, guard.events, guard.condition, guard.function
        );
    END LOOP;
END $$;

GRANT EXECUTE ON FUNCTION is_counterfoil, runs_current_file TO PUBLIC;

-- The new tables get the owner and the grants of an old one, so that an upgrade needs no GRANT.
DO $$
DECLARE
    model record;
    added text;
    given record;
BEGIN
    SELECT relowner, relacl INTO model FROM pg_class WHERE oid = 'definition'::regclass;
    FOREACH added IN ARRAY ARRAY[
        'pipeline', 'current_file', 'salt', 'partial_row', 'entity', 'search', 'timeline', 'timeline_start', 'erased',
        'handler', 'job', 'pause', 'throttle', 'queued_job', 'activity'
    ] LOOP
        EXECUTE format('ALTER TABLE %I OWNER TO %s', added, model.relowner::regrole);
        FOR given IN SELECT * FROM aclexplode(model.relacl) LOOP
            EXECUTE format(
                'GRANT %s ON %I TO %s',
                given.privilege_type, added, CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
            );
        END LOOP;
    END LOOP;
END $$;
