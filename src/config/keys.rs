//! Every section of a pipeline file, with its keys. The reader accepts these keys and no others, and
//! the JSON Schema is derived from them, so a doc comment here is what an editor shows.
//!
//! To add a key, add its field here and read it in its section's `read`. No file is deserialized
//! into these types: serde stops at the first problem, and the reader reports them all.

#![expect(dead_code, reason = "these types only describe the file")]

use schemars::JsonSchema;

use super::format::Format;
use super::role::Role;
use super::shapes::{Any, AnyMap, Either, Flag, MapOf, OneOrMany, TextOrNumber, Texts, Word};
use super::words::{
    ApicurioIds, Cloud, Conflicts, Decimals, Delivery, EntityOrder, KeyFormat, Merge, Order, Ranks,
    RegistryKind, ReplicaIdentity, Tables, Totals, Truncate,
};
use crate::model::value::Notation;

type Secret = Either<String, SecretFile>;
type Field = Either<String, LongField>;
type Value = Either<String, LongValue>;
type Statement = Either<String, LongStatement>;

#[derive(JsonSchema)]
#[schemars(title = "Counterfoil pipeline")]
pub struct Pipeline {
    #[schemars(extend("const" = 1))]
    version: Option<Any>,
    /// Scopes receipts and offsets
    name: String,
    database: Database,
    kafka: Option<Kafka>,
    /// A schema registry
    registry: Option<Registry>,
    sources: Option<Vec<Source>>,
    handlers: Option<Vec<Handler>>,
    destinations: Option<Vec<Destination>>,
    failures: Option<Failures>,
    batch: Option<Batch>,
    /// Transactions at once, or auto
    lanes: Option<TextOrNumber>,
    /// What to do when a known id comes with other content
    conflicts: Option<Word<Conflicts>>,
    limits: Option<Limits>,
    retry: Option<Retry>,
    breaker: Option<Either<Flag, Breaker>>,
    /// How long each is kept: a duration such as 30d, or forever
    retention: Option<Retention>,
    console: Option<Console>,
}

#[derive(JsonSchema)]
pub struct Failures {
    /// A destination, to which each dead event is also sent
    publish_to: String,
}

#[derive(JsonSchema)]
pub struct Console {
    /// Where people reach it, if that is through a proxy
    url: Option<String>,
    auth: Option<Auth>,
    /// Selectors of values that no role sees
    mask: Option<Texts>,
}

#[derive(JsonSchema)]
pub struct Auth {
    tokens: Option<Vec<Token>>,
    /// OpenID Connect
    oidc: Option<Oidc>,
}

#[derive(JsonSchema)]
pub struct Token {
    /// Who the record says it was
    name: String,
    role: Word<Role>,
    token: Secret,
}

#[derive(JsonSchema)]
pub struct Oidc {
    issuer: String,
    client_id: TextOrNumber,
    client_secret: Secret,
    /// Besides openid. Default: email and profile
    scopes: Option<Texts>,
    /// The claim whose values give roles. Default: groups
    claim: Option<String>,
    roles: Roles,
    /// Certificates to trust, in PEM
    ca: Option<Secret>,
}

#[derive(JsonSchema)]
pub struct Roles {
    viewer: Option<Texts>,
    operator: Option<Texts>,
    admin: Option<Texts>,
}

#[derive(JsonSchema)]
pub struct Database {
    /// A Postgres URL
    url: Secret,
    /// Replaces the password of the URL
    password: Option<Secret>,
    /// Logs in as the cloud's identity of this process, with no password
    auth: Option<Word<Cloud>>,
    /// Where the ledger lives
    schema: Option<String>,
}

#[derive(JsonSchema)]
pub struct SecretFile {
    /// Read again when it is rotated
    file: String,
}

#[derive(JsonSchema)]
pub struct Kafka {
    brokers: Texts,
    /// Default: the pipeline's name
    group: Option<String>,
    /// Logs in as the cloud's identity of this process
    auth: Option<Word<Cloud>>,
    /// librdkafka settings
    properties: Option<AnyMap>,
}

#[derive(JsonSchema)]
pub struct Registry {
    kind: Option<Word<RegistryKind>>,
    url: Option<String>,
    /// Of Confluent's
    context: Option<String>,
    /// Which of Apicurio's ids a record holds, and in how many bytes
    ids: Option<Word<ApicurioIds>>,
    id_bytes: Option<TextOrNumber>,
    /// Of Glue
    region: Option<String>,
    username: Option<String>,
    password: Option<Any>,
    token: Option<Any>,
    oauth: Option<OAuth>,
    /// Sent with each request
    headers: Option<AnyMap>,
    ca: Option<Any>,
    /// The client's, in PEM
    certificate: Option<Any>,
    key: Option<Any>,
}

#[derive(JsonSchema)]
pub struct OAuth {
    token_url: String,
    client_id: Any,
    client_secret: Any,
    scope: Option<String>,
    /// The path of the certificates to trust for `token_url`
    ca_file: Option<String>,
}

#[derive(JsonSchema)]
pub struct Batch {
    max_events: Option<TextOrNumber>,
    max_bytes: Option<TextOrNumber>,
    /// How long a transaction should hold its locks
    max_time: Option<String>,
}

#[derive(JsonSchema)]
pub struct Limits {
    event_bytes: Option<TextOrNumber>,
    depth: Option<TextOrNumber>,
    connections: Option<TextOrNumber>,
    request_time: Option<String>,
    /// For how long a connection is kept between requests
    idle_time: Option<String>,
    inbox_depth: Option<TextOrNumber>,
    /// Events that may wait for an earlier one of their entity
    held_events: Option<TextOrNumber>,
    /// Records that a partition reads past that limit, in search of what they wait for
    held_search: Option<TextOrNumber>,
    /// Over all replicas
    events_per_second: Option<TextOrNumber>,
    /// In a schema, beyond which `tables: create` makes none
    tables: Option<TextOrNumber>,
    /// In a table, beyond which none is added
    columns: Option<TextOrNumber>,
}

#[derive(JsonSchema)]
pub struct Retry {
    attempts: Option<TextOrNumber>,
    backoff: Option<Backoff>,
    /// Further SQLSTATEs that time can cure
    errors: Option<Texts>,
}

#[derive(JsonSchema)]
pub struct Backoff {
    first: Option<String>,
    max: Option<String>,
}

#[derive(JsonSchema)]
pub struct Breaker {
    failed_percent: Option<TextOrNumber>,
    of_last: Option<TextOrNumber>,
}

#[derive(JsonSchema)]
pub struct Retention {
    receipts: Option<String>,
    business_keys: Option<String>,
    guards: Option<String>,
    failures: Option<String>,
    outbox: Option<String>,
}

#[derive(JsonSchema)]
pub struct Source {
    name: String,
    kafka: Option<KafkaSource>,
    webhook: Option<Webhook>,
    // It may stand alone, as `files:`.
    #[schemars(extend("type" = ["null", "object"]))]
    files: Option<Files>,
    format: Option<Word<Format>>,
    key_format: Option<Word<KeyFormat>>,
    csv: Option<Csv>,
    debezium: Option<Debezium>,
    /// An array in the body, each of whose elements is an event
    split: Option<String>,
    /// The only fields that may be stored
    keep: Option<Texts>,
    event: Option<Event>,
    /// What to do when a known id comes with other content
    conflicts: Option<Word<Conflicts>>,
    /// In which order an entity's events apply
    order: Option<Word<EntityOrder>>,
    sequence: Option<Sequence>,
}

#[derive(JsonSchema)]
pub struct Sequence {
    /// The number of an entity's first event
    first: Option<TextOrNumber>,
    /// How long a number may be missing before that is reported
    overdue_after: Option<String>,
}

#[derive(JsonSchema)]
pub struct KafkaSource {
    topics: Texts,
}

#[derive(JsonSchema)]
pub struct Webhook {
    path: String,
    verify: Either<Provider, AnyMap>,
    /// A signature by any of them will do
    secrets: Option<Any>,
    /// How far a signed time may be from now
    tolerance: Option<String>,
    /// Where the provider sends it, for those that sign that
    url: Option<String>,
}

#[derive(JsonSchema)]
pub struct Files {
    /// Patterns to watch
    paths: Option<Texts>,
    /// How long a file must have been left alone
    settle: Option<TextOrNumber>,
    /// A folder for files that have been loaded
    move_to: Option<String>,
}

#[derive(JsonSchema)]
pub struct Csv {
    delimiter: Option<String>,
    encoding: Option<String>,
    nulls: Option<Texts>,
    #[schemars(extend("enum" = [".", ","]))]
    decimal: Option<Any>,
    #[schemars(extend("enum" = [".", ",", "'", " "]))]
    thousands: Option<Any>,
    /// The sheet of a workbook that has several
    sheet: Option<TextOrNumber>,
    /// What to do with a row that adds up those above it
    totals: Option<Word<Totals>>,
}

#[derive(JsonSchema)]
pub struct Debezium {
    flattened: Option<Flag>,
    truncate: Option<Word<Truncate>>,
    decimals: Option<Word<Decimals>>,
    order: Option<Word<Order>>,
    replica_identity: Option<Word<ReplicaIdentity>>,
    unavailable: Option<String>,
}

#[derive(JsonSchema)]
pub struct Event {
    /// A selector, a list of them, or position
    id: Option<OneOrMany<Field>>,
    r#type: Option<Field>,
    time: Option<Field>,
    tenant: Option<Field>,
    correlation: Option<Field>,
    causation: Option<Field>,
    /// What the event is about: a selector, or a list of them
    entity: Option<OneOrMany<Field>>,
    /// The event's number among those of its entity
    sequence: Option<Field>,
    /// Sources with one scope share their ids
    scope: Option<String>,
    /// What tells a duplicate from a conflict
    compare: Option<Texts>,
}

#[derive(JsonSchema)]
pub struct LongField {
    /// A selector, such as $.a.b, key, header.NAME or event.time
    from: Option<String>,
    /// A constant
    r#const: Option<Any>,
    /// An absent value is NULL
    optional: Option<Flag>,
    /// What an absent value is
    default: Option<Any>,
    /// How to read a number or a text, or a pattern such as %d/%m/%Y
    #[schemars(extend("examples" = Notation::NAMES))]
    r#as: Option<String>,
    /// The time zone, such as UTC or Europe/Berlin
    zone: Option<String>,
}

#[derive(JsonSchema)]
pub struct LongValue {
    #[schemars(flatten)]
    field: LongField,
    /// A Postgres type
    r#type: Option<String>,
    /// False for a value that feeds no column
    store: Option<Flag>,
    #[schemars(extend("const" = "keep"))]
    absent: Option<Any>,
    /// An expression over the other values
    sql: Option<String>,
    /// A query for one value, with :name parameters. With no row, the event waits
    lookup: Option<String>,
    /// How events combine in the column
    merge: Option<Word<Merge>>,
}

#[derive(JsonSchema)]
pub struct Handler {
    name: String,
    types: Option<Texts>,
    sources: Option<Texts>,
    when: Option<Condition>,
    /// An array, whose elements are selected as item
    for_each: Option<Field>,
    values: Option<MapOf<Value>>,
    /// Writes each field to the column of its name. `values` then overrides single columns
    #[schemars(extend("const" = "all"))]
    columns: Option<Any>,
    /// With `columns: all`: whether it adds and widens columns, and makes tables
    tables: Option<Word<Tables>>,
    /// The values that identify a row
    key: Option<Texts>,
    /// The values that rank a key's events
    newest_by: Option<Texts>,
    /// Whether a late event loses as a whole, or column by column
    ranks: Option<Word<Ranks>>,
    /// A name under which handlers share a rank
    guard: Option<String>,
    /// The table's triggers need only the newest version of a row
    fold: Option<bool>,
    /// A business key
    once_per: Option<Texts>,
    /// Older events are skipped, such as 24h
    max_age: Option<String>,
    /// Keeps the handler off for live events until its backfill has caught up
    #[schemars(extend("const" = "after_backfill"))]
    starts: Option<Any>,
    /// A table
    upsert: Option<String>,
    /// A table whose row must be there
    update: Option<String>,
    /// A table of child rows
    replace: Option<String>,
    /// A table that gets a row for each event
    insert: Option<String>,
    /// A table that keeps every version, with the time in which it held
    history: Option<String>,
    /// The column of `history` for the end of that time
    until: Option<String>,
    delete_when: Option<Either<Tombstone, Condition>>,
    /// A time or a boolean that `delete_when` sets, instead of deleting the row
    soft_delete: Option<String>,
    /// Run for each event, with :name parameters
    sql: Option<OneOrMany<Statement>>,
    /// One statement over the relation events
    batch_sql: Option<String>,
    emit: Option<Emit>,
    /// The name under which the program registered a function
    rust: Option<String>,
}

#[derive(JsonSchema)]
pub struct LongStatement {
    run: String,
    expect_rows: Option<TextOrNumber>,
    error: Option<String>,
}

#[derive(JsonSchema)]
pub struct Emit {
    /// A destination
    to: String,
    r#type: Option<Value>,
    /// A value's name or a selector, or a list of them
    key: Option<Any>,
    headers: Option<MapOf<Value>>,
    body: Option<Value>,
}

#[derive(JsonSchema)]
pub struct Destination {
    name: String,
    kafka: Option<KafkaDestination>,
    http: Option<HttpDestination>,
    delivery: Option<Word<Delivery>>,
    timeout: Option<String>,
}

#[derive(JsonSchema)]
pub struct KafkaDestination {
    topic: String,
}

#[derive(JsonSchema)]
pub struct HttpDestination {
    url: String,
    headers: Option<AnyMap>,
    /// Signs each request
    secret: Option<Any>,
}

#[derive(JsonSchema)]
#[schemars(extend("enum" = ["standard", "stripe", "github", "slack", "shopify", "paddle", "hubspot", "twilio", "sendgrid", "none"]))]
struct Provider(Any);

#[derive(JsonSchema)]
#[schemars(extend("const" = "tombstone"))]
struct Tombstone(Any);

/// Selectors with their tests, all of which must hold
#[derive(JsonSchema)]
struct Condition(AnyMap);
