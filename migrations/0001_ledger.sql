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

-- Events that were not applied, with their bytes.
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
);
CREATE INDEX ON inbox (pipeline, state, received_at);
CREATE INDEX ON inbox (pipeline, next_attempt_at) WHERE state = 'waiting';
CREATE INDEX ON inbox (receipt_key);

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
    pause_causes      text[] NOT NULL
);

-- These views are for users, and keep their columns. The tables may change.
CREATE VIEW failures AS
SELECT pipeline, id, state, reason, handler, subject, sqlstate, event_id, event_type, tenant, source, topic, partition, "offset",
       received_at, attempts, next_attempt_at
FROM inbox;

CREATE VIEW offsets AS SELECT pipeline, topic, partition, start_offset, next_offset, updated_at FROM stream;

CREATE VIEW replicas AS
SELECT pipeline, name, seen_at, events_per_second, pause_reasons, pause_causes
FROM replica WHERE seen_at > now() - interval '15 seconds';

CREATE VIEW decisions AS SELECT pipeline, decided_at, who, what FROM decision;
