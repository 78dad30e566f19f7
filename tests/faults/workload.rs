//! The events, and the pipeline that applies them. An event depends only on the seed and its number.

use fastrand::Rng;

/// Events from this number on are only ever sent in transactions that abort.
pub const ABORTED: u64 = 1 << 40;
const ACCOUNTS: u64 = 200;
/// One event in this many is numbered, where the pipeline does not fold.
const NUMBERED_ONE_IN: u64 = 20;

/// `entry` and `payout` have no unique key, so an event that is applied twice shows by its number.
const TABLES: &str = "
    CREATE TABLE account (id bigint PRIMARY KEY, total bigint NOT NULL);
    CREATE TABLE entry (n bigint NOT NULL, amount bigint CHECK (amount > 0));
    CREATE TABLE older_entry () INHERITS (entry);
    CREATE TABLE payout (request bigint NOT NULL);
    CREATE TABLE state (key bigint PRIMARY KEY, version bigint NOT NULL, n bigint NOT NULL);
    CREATE TABLE witness (rollout int, n bigint, PRIMARY KEY (rollout, n));
    CREATE TABLE parent (id bigint PRIMARY KEY);
    CREATE TABLE child (id bigint PRIMARY KEY, parent bigint NOT NULL REFERENCES parent)";

/// For a pipeline that folds, where every handler is an upsert and no table refers to another.
const FOLDING_TABLES: &str = "
    CREATE TABLE entry (n bigint PRIMARY KEY, account bigint NOT NULL, amount bigint CHECK (amount > 0));
    CREATE VIEW account AS SELECT account AS id, sum(amount) AS total FROM entry GROUP BY 1;
    CREATE TABLE payout (request bigint PRIMARY KEY);
    CREATE TABLE state (key bigint PRIMARY KEY, version bigint NOT NULL, n bigint NOT NULL);
    CREATE TABLE witness (rollout int, n bigint, PRIMARY KEY (rollout, n));
    CREATE TABLE parent (id bigint PRIMARY KEY);
    CREATE TABLE child (id bigint PRIMARY KEY, parent bigint NOT NULL)";

/// Every pipeline has these. A `Changed` event patches one of `even` and `odd`, as its number is.
const MERGED_TABLES: &str = "
    CREATE TABLE merged (key bigint PRIMARY KEY, even bigint, odd bigint, changes bigint NOT NULL);
    CREATE TABLE past (key bigint, since bigint, until bigint, n bigint NOT NULL, PRIMARY KEY (key, since));
    CREATE TABLE tally (n bigint NOT NULL);
    CREATE TABLE wallet (id bigint PRIMARY KEY, digest bigint NOT NULL)";

/// `max_age` never applies, unless a replica believes its own wrong clock.
const HANDLERS: &str = "
  - name: state
    types: [Changed, Removed]
    max_age: 24h
    values: { key: $.key, version: $.version, n: $.n }
    key: [key]
    newest_by: [version]
    upsert: state
    delete_when: { event.type: Removed }
  - name: merged
    types: [Changed]
    values:
      key: $.key
      version: { from: $.version, type: bigint, store: false }
      even: { from: $.even, absent: keep }
      odd: { from: $.odd, absent: keep }
      changes: { const: 1, merge: sum }
    key: [key]
    newest_by: [version]
    ranks: per_column
    upsert: merged
  - name: past
    types: [Changed, Removed]
    values: { key: $.key, since: $.version, n: $.n }
    key: [key]
    newest_by: [since]
    history: past
    until: until
    delete_when: { event.type: Removed }
  - { name: parent, types: [Parent], values: { id: $.parent }, key: [id], upsert: parent }
  - { name: child, types: [Child], values: { id: $.n, parent: $.parent }, key: [id], upsert: child }";

/// Two events that change places change the digest.
const NUMBERED: &str = "
  - name: wallet
    types: [Moved]
    values: { id: $.wallet, n: { from: $.n, type: bigint } }
    sql: INSERT INTO wallet AS w VALUES (:id, :n) ON CONFLICT (id) DO UPDATE SET digest = (w.digest * 31 + :n) % 1000000007";

const IN_ORDER: &str = "
  - name: credit
    types: [Credited]
    values: { n: $.n, account: $.account, amount: $.amount }
    sql:
      - INSERT INTO entry (n, amount) VALUES (:n, :amount)
      - INSERT INTO account AS a (id, total) VALUES (:account, :amount) ON CONFLICT (id) DO UPDATE SET total = a.total + excluded.total
  - name: pay
    types: [Approved]
    values: { request: $.request }
    once_per: [request]
    sql: INSERT INTO payout (request) VALUES (:request)";

const SET_BASED: &str = "
  - name: credit
    types: [Credited]
    values: { n: { from: $.n, type: bigint }, account: { from: $.account, type: bigint }, amount: { from: $.amount, type: bigint } }
    batch_sql: |
      WITH entered AS (INSERT INTO entry SELECT n, amount FROM events)
      INSERT INTO account AS a SELECT account, sum(amount) FROM events GROUP BY 1 ORDER BY 1
      ON CONFLICT (id) DO UPDATE SET total = a.total + excluded.total
  - name: pay
    types: [Approved]
    values: { request: { from: $.request, type: bigint } }
    once_per: [request]
    batch_sql: INSERT INTO payout SELECT request FROM events
lanes: 2";

const FOLDING: &str = "
  - { name: credit, types: [Credited], values: { n: $.n, account: $.account, amount: $.amount }, key: [n], upsert: entry }
  - { name: pay, types: [Approved], values: { request: $.request }, key: [request], upsert: payout }";

pub const IDLE: &str =
    "\n  - { name: idle, types: [NeverSent], values: { id: $.n }, key: [id], upsert: parent }";

pub const TALLY: &str =
    "\n  - { name: tally, types: [Credited], values: { n: $.n }, insert: tally }";

/// The handler that the rollout with this number adds.
pub fn witness(rollout: usize) -> String {
    format!(
        "
  - name: witness-{rollout}
    types: [Child, Approved]
    values: {{ rollout: {{ const: {rollout} }}, n: $.n }}
    key: [rollout, n]
    upsert: witness"
    )
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub seed: u64,
    /// Each run of this many events opens with a child, closes with its parent, and holds about one
    /// poison event. Finding a failing event takes several transactions, so this sets the pace.
    pub block: u64,
    /// Whether the pipeline has only upserts. Only such a one drops the bytes of a large batch.
    pub folds: bool,
}

#[derive(Clone, Copy)]
pub enum Event {
    Credited { account: u64, amount: u64 },
    Changed { key: u64, version: u64 },
    Removed { key: u64, version: u64 },
    Approved { request: u64 },
    Parent { parent: u64 },
    Child { parent: u64 },
    Moved { wallet: u64, number: u64 },
    Unwanted,
    Poison(Poison),
}

#[derive(Clone, Copy)]
pub enum Poison {
    CutShort,
    NotANumber,
    BreaksACheck,
}

impl Workload {
    pub fn tables(self) -> String {
        let own = if self.folds { FOLDING_TABLES } else { TABLES };
        format!("{own};{MERGED_TABLES}")
    }

    /// Unless it folds, seeds take turns between statements for each event and for each batch.
    pub fn handlers(self) -> String {
        let rest = if self.folds {
            FOLDING
        } else if self.seed & 2 == 0 {
            IN_ORDER
        } else {
            SET_BASED
        };
        let numbered = if self.folds { "" } else { NUMBERED };
        format!("{HANDLERS}{numbered}{rest}")
    }

    /// What follows the `id` and `type` of a source's `event`. A held event needs its bytes, so
    /// a pipeline that is to drop them keeps no order.
    pub fn order(self) -> &'static str {
        if self.folds {
            " }"
        } else {
            ", entity: { from: $.wallet, optional: true }, sequence: $.number }, order: sequence"
        }
    }

    /// The event at this place in the stream, with its number: an earlier one for a duplicate.
    pub fn event(self, n: u64) -> (u64, Event) {
        let mut rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
            &n.to_le_bytes(),
            self.seed,
        ));
        // Keys retire, so a stale write is still there at the end. Their versions come in any order.
        let key = n / 20 + rng.u64(..50);
        let version = rng.u64(..1 << 20) << 40 | (n % ABORTED);
        let event = match (n % self.block, rng.u32(..1000)) {
            _ if n >= ABORTED => Event::Credited {
                account: 0,
                amount: 1,
            },
            (0, _) => Event::Child {
                parent: n / self.block,
            },
            (last, _) if last == self.block - 1 => Event::Parent {
                parent: n / self.block,
            },
            _ if !self.folds && n % NUMBERED_ONE_IN == 1 => moved(n / NUMBERED_ONE_IN),
            _ if rng.u64(..self.block) == 0 => Event::Poison(
                [Poison::CutShort, Poison::NotANumber, Poison::BreaksACheck][rng.usize(..3)],
            ),
            (_, 0..10) => Event::Unwanted,
            (_, 10..100) => {
                let reach = if rng.bool() { 20 } else { 20_000 };
                return self.event(n - rng.u64(1..=n.min(reach)));
            }
            (_, 100..200) => Event::Approved {
                request: n / 30 + rng.u64(..20),
            },
            (_, 200..250) => Event::Removed { key, version },
            (_, 250..650) => Event::Changed { key, version },
            _ => Event::Credited {
                account: rng.u64(..ACCOUNTS),
                amount: rng.u64(1..10_000),
            },
        };
        (n, event)
    }

    pub fn body(self, n: u64) -> String {
        let (n, event) = self.event(n);
        let (kind, fields) = match event {
            Event::Credited { account, amount } => (
                "Credited",
                format!(r#""account":{account},"amount":{amount}"#),
            ),
            Event::Changed { key, version } => {
                let patched = ["even", "odd"][n as usize % 2];
                (
                    "Changed",
                    format!(r#""key":{key},"version":{version},"{patched}":{n}"#),
                )
            }
            Event::Removed { key, version } => {
                ("Removed", format!(r#""key":{key},"version":{version}"#))
            }
            Event::Approved { request } => ("Approved", format!(r#""request":{request}"#)),
            Event::Parent { parent } => ("Parent", format!(r#""parent":{parent}"#)),
            Event::Child { parent } => ("Child", format!(r#""parent":{parent}"#)),
            Event::Moved { wallet, number } => {
                ("Moved", format!(r#""wallet":{wallet},"number":{number}"#))
            }
            Event::Unwanted => ("Unwanted", r#""amount":1"#.into()),
            Event::Poison(Poison::CutShort) => ("Credited", r#""account":"#.into()),
            Event::Poison(Poison::NotANumber) => {
                ("Credited", r#""account":1,"amount":"many""#.into())
            }
            Event::Poison(Poison::BreaksACheck) => {
                ("Credited", r#""account":1,"amount":-1"#.into())
            }
        };
        format!(r#"{{"n":{n},"id":"event-{n}","type":"{kind}",{fields}}}"#)
    }
}

/// Four wallets at a time get forty events each. Those come in runs of five, and each run backwards.
fn moved(place: u64) -> Event {
    let own = place % 160 / 4;
    Event::Moved {
        wallet: place / 160 * 4 + place % 4,
        number: own / 5 * 5 + 5 - own % 5,
    }
}
