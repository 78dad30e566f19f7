-- The ledger. Runs with the search path set to the pipeline's `database.schema`.

-- The truth about how far each partition has been applied. Kafka's own offset follows it.
CREATE TABLE stream (
    id           bigint PRIMARY KEY,
    pipeline     text NOT NULL,
    topic        text NOT NULL,
    partition    integer NOT NULL,
    -- NULL where the broker reports none.
    topic_id     uuid,
    -- Where this pipeline began. Records before it were never its own.
    start_offset bigint NOT NULL,
    next_offset  bigint NOT NULL,
    -- The last record applied and its leader epoch, which show a log that was rewritten.
    last_offset  bigint,
    last_epoch   integer,
    -- The breaker lets events before this offset be parked.
    failures_accepted_before bigint NOT NULL DEFAULT 0,
    -- A hash of the filters and identities that have judged the records from `filters_since` on.
    filters       bigint,
    filters_since bigint NOT NULL DEFAULT 0,
    -- The timestamp of the last record read, in microseconds since 1970.
    record_time  bigint,
    -- Retention may have taken the receipts, or the inbox rows, of records before these offsets.
    receipts_pruned_before bigint NOT NULL DEFAULT 0,
    failures_pruned_before bigint NOT NULL DEFAULT 0,
    updated_at   timestamptz NOT NULL DEFAULT now(),
    UNIQUE (pipeline, topic, partition)
) WITH (fillfactor = 50);

-- The handlers that a pipeline had, in file order, when it wrote a batch.
CREATE TABLE layout (
    id       bigint PRIMARY KEY,
    pipeline text NOT NULL,
    handlers text[] NOT NULL
);

CREATE SEQUENCE batch_id;

-- One row for each transaction that wrote receipts. It holds what a receipt need not repeat.
CREATE TABLE batch (
    id           bigint PRIMARY KEY,
    layout       bigint NOT NULL,
    applied_at   timestamptz NOT NULL DEFAULT now(),
    -- The latest time that any of its events states; NULL, and never pruned, if one states none.
    newest_event timestamptz,
    streams      bigint[] NOT NULL,
    -- For each of `streams`, the offset after its last receipt here.
    ends         bigint[] NOT NULL,
    -- For each receipt: an index into `streams` (2 bytes), the offset (8 bytes), and one byte for
    -- each handler of the layout, saying what it did.
    entries      bytea NOT NULL,
    -- For each stale outcome whose cause is known: the entry's place (4 bytes), the handler's
    -- (2 bytes), a length (1 byte), and the rank that beat it, as text.
    beaten_by    bytea NOT NULL
);
-- Uncompressed, so that one entry can be read without the rest.
ALTER TABLE batch ALTER entries SET STORAGE EXTERNAL, ALTER beaten_by SET STORAGE EXTERNAL;

-- One row for each applied event. The primary key is what makes an event apply once.
CREATE TABLE receipt (
    -- Derived from the pipeline, the scope, the tenant and the event's id.
    key         uuid PRIMARY KEY,
    -- The batch's id times 2^20, plus the place among its entries. For an event that was
    -- discarded, its inbox row's id, negated; for one that was imported, 0.
    entry       bigint NOT NULL,
    fingerprint bigint NOT NULL
);

-- The `once_per` values that have been acted on.
CREATE TABLE business_key (
    key   uuid PRIMARY KEY,
    -- A hash of the name of the pipeline whose retention applies.
    owner bigint NOT NULL,
    -- When it was written, or its event's time if that is later.
    as_of timestamptz NOT NULL
);

-- The newest rank of a key, where the user's row cannot hold it. The row is also the key's lock.
CREATE TABLE guard (
    key   uuid PRIMARY KEY,
    -- As in `business_key`.
    owner bigint NOT NULL,
    as_of timestamptz NOT NULL,
    rank  text[]
) WITH (fillfactor = 80);

-- Tables from which some handler deletes by rank. Every pipeline that writes one heeds its markers.
CREATE TABLE marked_table (
    space    uuid,
    pipeline text,
    name     text NOT NULL,
    PRIMARY KEY (space, pipeline)
);

-- How far retention has gone.
CREATE TABLE pruned (
    pipeline text,
    -- A key of `retention`; or `markers`, for the delete markers that another pipeline has pruned.
    part     text,
    -- The ledger may have forgotten events whose time is this or earlier.
    horizon  timestamptz,
    swept_at timestamptz,
    PRIMARY KEY (pipeline, part)
);

-- Events that were not applied, with their bytes; and messages that were not sent, whose source is
-- their destination. Outside Kafka the partition is -1.
CREATE TABLE inbox (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline    text NOT NULL,
    source      text NOT NULL,
    stream      bigint NOT NULL,
    topic       text NOT NULL,
    partition   integer NOT NULL,
    "offset"    bigint NOT NULL,
    state       text NOT NULL,
    reason      text NOT NULL,
    message     text NOT NULL,
    handler     text,
    sqlstate    text,
    subject     text,
    event_id    text,
    event_type  text,
    tenant      text,
    receipt_key uuid,
    received_at timestamptz NOT NULL DEFAULT now(),
    -- The record's own timestamp, in microseconds since 1970.
    record_time bigint,
    key         bytea,
    -- For each header its name, then its value, each behind a 4-byte length; -1 is a null value.
    headers     bytea NOT NULL,
    payload     bytea,
    attempts    integer NOT NULL DEFAULT 1,
    next_attempt_at timestamptz,
    -- Rises with every change, so that a retry applies only what it has read.
    revision    integer NOT NULL DEFAULT 0,
    -- Who corrected or discarded it.
    changed_by  text,
    changed_at  timestamptz,
    original_payload bytea,
    -- Whether a person has chosen to apply it although it conflicts.
    conflict_accepted boolean NOT NULL DEFAULT false,
    -- The same, although it is older than what the ledger remembers.
    age_accepted boolean NOT NULL DEFAULT false,
    -- The row's own id once a truncated log may have given its offset to another record.
    detached    bigint NOT NULL DEFAULT 0,
    UNIQUE (stream, "offset", detached)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON inbox (pipeline, state, received_at);
CREATE INDEX ON inbox (pipeline, next_attempt_at) WHERE state = 'waiting';
CREATE INDEX ON inbox (pipeline, id) WHERE state = 'accepted';
CREATE INDEX ON inbox (receipt_key) WHERE receipt_key IS NOT NULL;

-- A file of some name and content that has been loaded, or is being loaded.
CREATE TABLE file (
    id           bigint PRIMARY KEY,
    pipeline     text NOT NULL,
    source       text NOT NULL,
    name         text NOT NULL,
    hash         text NOT NULL,
    -- Spares other replicas the work. Receipts are what keeps them from applying it twice.
    leased_until timestamptz,
    loaded_at    timestamptz,
    records      bigint
);

-- What the pipeline's identities, keys and ranks mean.
CREATE TABLE definition (
    pipeline text,
    part     text,
    meaning  text NOT NULL,
    PRIMARY KEY (pipeline, part)
);

-- Offsets that were passed without being read, by a person's decision.
CREATE TABLE gap (
    pipeline    text NOT NULL,
    stream      bigint NOT NULL,
    topic       text NOT NULL,
    partition   integer NOT NULL,
    from_offset bigint NOT NULL,
    -- The first offset after it; NULL where no one can know.
    to_offset   bigint,
    reason      text NOT NULL,
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);

CREATE TABLE decision (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline   text NOT NULL,
    decided_at timestamptz NOT NULL DEFAULT now(),
    who        text NOT NULL,
    what       text NOT NULL
);

-- Each running process rewrites its row every few seconds.
CREATE TABLE replica (
    id                uuid PRIMARY KEY,
    pipeline          text NOT NULL,
    name              text NOT NULL,
    seen_at           timestamptz NOT NULL,
    events_per_second bigint NOT NULL,
    pause_reasons     text[] NOT NULL,
    pause_causes      text[] NOT NULL,
    pause_fixes       text[] NOT NULL,
    ignored_types     text[] NOT NULL
);

-- Where a pipeline's relay sends messages.
CREATE TABLE destination (
    id        bigint PRIMARY KEY,
    pipeline  text NOT NULL,
    name      text NOT NULL,
    -- Once the file no longer names it. Its messages stay, and no more are taken.
    is_retired boolean NOT NULL DEFAULT false,
    -- What it last asked for with Retry-After.
    resume_at timestamptz NOT NULL DEFAULT '-infinity'
);

-- Every outgoing message that is still kept. Sending one does not rewrite its row.
CREATE TABLE message (
    number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          uuid NOT NULL UNIQUE,
    destination bigint NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    occurred_at timestamptz NOT NULL,
    expires_at  timestamptz,
    type        text NOT NULL,
    key         text,
    headers     jsonb,
    body        text,
    tenant      text,
    correlation text,
    causation   text,
    -- Of the event that caused it, if a handler emitted it.
    receipt_key uuid,
    handler     text,
    -- `expired`, `refused` or `unknown`. NULL while it is unsent, and once it is sent.
    outcome     text
);
CREATE INDEX ON message (receipt_key) WHERE receipt_key IS NOT NULL;
CREATE INDEX ON message USING hash (causation) WHERE causation IS NOT NULL;

-- The messages that wait. A set, and no cursor, so that a transaction that commits late is not missed.
CREATE TABLE unsent (
    number       bigint PRIMARY KEY,
    destination  bigint NOT NULL,
    -- When it happened, or when it is to be tried again.
    turn         timestamptz NOT NULL,
    -- Set while a relay is sending it.
    leased_until timestamptz,
    bytes        integer NOT NULL,
    attempts     integer NOT NULL DEFAULT 0
) WITH (fillfactor = 45, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON unsent (destination, turn, number);

-- No caller's temporary table may stand in for one of these.
SELECT set_config('search_path', current_setting('search_path') || ', pg_temp', true);

-- Adds a message in the caller's transaction, and returns its id. An id that is still kept adds nothing.
CREATE FUNCTION emit(
    destination text, type text, body jsonb, key text DEFAULT NULL, tenant text DEFAULT NULL, correlation text DEFAULT NULL,
    causation text DEFAULT NULL, occurred_at timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL, id uuid DEFAULT NULL,
    max_age interval DEFAULT NULL, pipeline text DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
#variable_conflict use_column
DECLARE
    targets  bigint[] := ARRAY(SELECT d.id FROM destination d WHERE d.name = emit.destination AND NOT is_retired
                                 AND d.pipeline = coalesce(emit.pipeline, d.pipeline));
    new_id   uuid := coalesce(emit.id, gen_random_uuid());
    happened timestamptz := coalesce(emit.occurred_at, clock_timestamp());
BEGIN
    IF cardinality(targets) = 0 THEN
        RAISE undefined_object USING MESSAGE = format('no pipeline has a destination named %L', emit.destination),
            HINT = 'Add it to the pipeline''s `destinations`, and run `counterfoil migrate`.';
    ELSIF cardinality(targets) > 1 THEN
        RAISE ambiguous_parameter USING MESSAGE = format('several pipelines have a destination named %L', emit.destination),
            HINT = 'Name one with pipeline => ''NAME''.';
    ELSIF coalesce(emit.type, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the message has no type', HINT = 'Give one, such as LeaveApproved.';
    ELSIF happened NOT BETWEEN '0001-01-02Z' AND '9999-01-01Z' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'occurred_at is not within the years 1 to 9998', HINT = 'Leave it out to use the clock.';
    ELSIF jsonb_typeof(emit.headers) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'headers is not an object', HINT = 'Write {"name": "value"}.';
    ELSIF EXISTS (SELECT FROM jsonb_object_keys(emit.headers) AS k (name) WHERE name !~ '^[-A-Za-z0-9_.]+$') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'headers has a name that no header can have',
            HINT = 'Use letters, digits, dots, dashes and underscores.';
    END IF;
    WITH added AS (
        INSERT INTO message (id, destination, occurred_at, expires_at, type, key, headers, body, tenant, correlation, causation)
        VALUES (new_id, targets[1], happened, happened + emit.max_age, emit.type, emit.key, emit.headers, emit.body::text,
                emit.tenant, emit.correlation, emit.causation)
        ON CONFLICT (id) DO NOTHING RETURNING number, coalesce(octet_length(body), 0) AS bytes
    )
    INSERT INTO unsent (number, destination, turn, bytes) SELECT number, targets[1], least(happened, clock_timestamp()), bytes FROM added;
    IF NOT FOUND AND EXISTS (
        SELECT FROM message m WHERE m.id = new_id AND (m.destination, m.tenant, m.type) IS DISTINCT FROM (targets[1], emit.tenant, emit.type)
    ) THEN
        RAISE unique_violation USING MESSAGE = 'a message of another destination, tenant or type has this id', HINT = 'Give each its own, or none.';
    END IF;
    RETURN new_id;
END $$;
REVOKE ALL ON FUNCTION emit FROM PUBLIC;

-- These views are for users, and keep their columns. The tables may change.
CREATE VIEW failures AS
SELECT pipeline, id, state, reason, handler, subject, sqlstate, event_id, event_type, tenant, source, topic, nullif(partition, -1) AS partition, "offset",
           received_at, attempts, next_attempt_at
FROM inbox WHERE state <> 'accepted';

CREATE VIEW offsets AS SELECT pipeline, topic, partition, start_offset, next_offset, updated_at FROM stream;

CREATE VIEW replicas AS
SELECT pipeline, name, seen_at, events_per_second, pause_reasons, pause_causes, pause_fixes, ignored_types
FROM replica WHERE seen_at > now() - interval '15 seconds';

CREATE VIEW decisions AS SELECT pipeline, decided_at, who, what FROM decision;
CREATE VIEW outbox AS
    SELECT d.pipeline, d.name AS destination, m.id, CASE WHEN u.number IS NULL THEN coalesce(m.outcome, 'sent') ELSE 'waiting' END AS state,
           m.type, m.key, m.tenant, m.correlation, m.causation, m.handler, m.occurred_at, m.created_at
    FROM message m JOIN destination d ON d.id = m.destination LEFT JOIN unsent u USING (number);
CREATE VIEW files AS SELECT pipeline, source, name, hash, loaded_at, records FROM file WHERE loaded_at IS NOT NULL;
