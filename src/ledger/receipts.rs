//! Receipts, and the lock under which they are written.

use std::num::NonZeroI32;

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::{HashMap, HashSet};
use futures_util::SinkExt;
use jiff::Timestamp;
use uuid::Uuid;

use super::locks::{self, Mode};
use crate::decode::event::identity::{Fingerprint, Receipt};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::Db;

/// A receipt points at its batch with the bits above these, and at its entry with these. They bound
/// `batch.max_events`.
pub(super) const ENTRY_BITS: u32 = 20;
/// COPY is cheaper for each row, and takes two more round trips.
const COPY_FROM: usize = 500;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
const COPY_ROWS_AT_ONCE: usize = 2048;
const COPY_ROW_BYTES: usize = 2 + (4 + 16) + 3 * (4 + 8) + (4 + 4);
const COLUMNS: &str = "key, entry, fingerprint, trimmed, space";

/// A transaction that may write receipts.
#[derive(Clone, Copy, Debug)]
pub struct Opened {
    pub batch: i64,
    pub transaction_id: i64,
    /// The database's clock, which decides ages.
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub receipt: Receipt,
    /// Its batch and its place there. 0 if it was imported, and negative if it was discarded.
    pub entry: i64,
}

impl Found {
    /// One whose place in its batch does not matter.
    pub fn of(receipt: Receipt, batch: i64) -> Self {
        Self {
            receipt,
            entry: batch << ENTRY_BITS,
        }
    }

    /// Not positive for a receipt that no batch wrote.
    pub fn batch(self) -> i64 {
        self.entry >> ENTRY_BITS
    }
}

impl Opened {
    /// Numbers the event at `place` in this transaction, among all that the ledger has seen.
    pub fn arrival(self, place: usize) -> i64 {
        (self.batch << ENTRY_BITS) + place as i64
    }
}

/// The key of the receipt that says that a handler has had, later, the event of this entry. These keys
/// rise with the entries, so they are cheap to add to the index.
pub fn additions(pipeline: &str, handler: &str) -> impl Fn(i64) -> Key + use<> {
    let space = Key::digest("addition", &[pipeline.as_bytes(), handler.as_bytes()]);
    move |entry| space.plus(entry as u128)
}

/// Takes the pipeline's lock: shared, or `alone` to wait until no other transaction of the
/// pipeline is open, on any replica.
pub async fn open(db: Db<'_>, alone: bool) -> Result<Opened, Pause> {
    let (_, opened) =
        tokio::try_join!(biased; locks::pipeline(db, Mode::exclusive_if(alone)), number(db, None))?;
    Ok(opened)
}

/// The same for a transaction that will roll back. A sequence would not, so it takes no number from one.
pub async fn open_dry_run(db: Db<'_>) -> Result<Opened, Pause> {
    locks::pipeline(db, Mode::Shared).await?;
    number(db, Some(fastrand::i64(1 << 41..1 << 42))).await
}

/// Takes a later number, which is above that of every transaction whose locks this one has waited for.
pub async fn renumber(db: Db<'_>) -> Result<Opened, Pause> {
    number(db, None).await
}

async fn number(db: Db<'_>, batch: Option<i64>) -> Result<Opened, Pause> {
    let sql =
        "SELECT coalesce($1, nextval($2::regclass)), pg_current_xact_id()::text::bigint, now()";
    let row = db
        .query_one(sql, &[&batch, &format!("{}.batch_id", db.schema)])
        .await?;
    Ok(Opened {
        batch: row.try_get(0)?,
        transaction_id: row.try_get(1)?,
        now: row.try_get(2)?,
    })
}

/// Whether a transaction committed; `None` while it is still open.
pub async fn has_committed(db: Db<'_>, transaction_id: i64) -> Result<Option<bool>, Pause> {
    // After a failover the id may lie in the future, which `pg_xact_status` refuses.
    let sql = "SELECT CASE WHEN id >= pg_current_xact_id() THEN false
                           WHEN pg_xact_status(id) IS DISTINCT FROM 'in progress' THEN pg_xact_status(id) IS NOT DISTINCT FROM 'committed' END
               FROM (SELECT $1::text::xid8) AS t (id)";
    Ok(db.query_one(sql, &[&transaction_id]).await?.try_get(0)?)
}

/// Those keys that have a receipt. Unlike `find`, it reads a ledger of any format.
pub async fn existing(db: Db<'_>, keys: Vec<Key>) -> Result<HashSet<Key>, Pause> {
    let sql = format!(
        "SELECT key FROM {}.receipt WHERE key = ANY ((SELECT $1)::uuid[])",
        db.schema
    );
    let rows = db
        .query(
            &sql,
            &[&keys.into_iter().map(Uuid::from).collect::<Vec<_>>()],
        )
        .await?;
    rows.iter()
        .map(|row| Ok(row.try_get::<_, Uuid>(0)?.into()))
        .collect()
}

/// The receipts of those keys that have one.
pub async fn find(db: Db<'_>, mut keys: Vec<Key>) -> Result<HashMap<Key, Found>, Pause> {
    if keys.is_empty() {
        return Ok(HashMap::default());
    }
    keys.sort_unstable();
    let keys: Vec<Uuid> = keys.into_iter().map(Uuid::from).collect();
    // The subquery hides the keys from the planner, which would spend longer on them than the lookup does.
    let sql = format!(
        "SELECT array_agg(key), array_agg(entry), array_agg(fingerprint), array_agg(trimmed), array_agg(space)
         FROM {}.receipt WHERE key = ANY ((SELECT $1)::uuid[]) HAVING count(*) > 0",
        db.schema
    );
    let Some(row) = db.query(&sql, &[&keys]).await?.pop() else {
        return Ok(HashMap::default());
    };
    let keys: Vec<Uuid> = row.try_get(0)?;
    let entries: Vec<i64> = row.try_get(1)?;
    let fingerprints: Vec<i64> = row.try_get(2)?;
    let trimmed: Vec<Option<i64>> = row.try_get(3)?;
    let spaces: Vec<Option<i32>> = row.try_get(4)?;
    let found = |index: usize| {
        let receipt = Receipt {
            key: keys[index].into(),
            fingerprint: Fingerprint(fingerprints[index]),
            trimmed: Fingerprint(trimmed[index].unwrap_or(fingerprints[index])),
            space: spaces[index].and_then(NonZeroI32::new),
        };
        (
            receipt.key,
            Found {
                receipt,
                entry: entries[index],
            },
        )
    };
    Ok((0..keys.len()).map(found).collect())
}

/// NULL where it is the fingerprint itself, as it nearly always is.
fn stored_trimmed(receipt: &Receipt) -> Option<i64> {
    (receipt.trimmed != receipt.fingerprint).then_some(receipt.trimmed.0)
}

fn put_field<const BYTES: usize>(data: &mut BytesMut, field: Option<[u8; BYTES]>) {
    match field {
        Some(bytes) => {
            data.put_i32(BYTES as i32);
            data.put_slice(&bytes);
        }
        None => data.put_i32(-1),
    }
}

/// Writes the receipts as the entries of `batch`, in that order. Fails with a unique violation if
/// any key has one: the index is the judge, whatever `find` said a moment ago.
pub async fn insert(
    db: Db<'_>,
    batch: i64,
    receipts: impl Iterator<Item = Receipt>,
) -> Result<(), Pause> {
    let mut sorted: Vec<(Receipt, i64)> = Vec::with_capacity(receipts.size_hint().1.unwrap_or(0));
    sorted.extend(receipts.zip(batch << ENTRY_BITS..));
    if sorted.is_empty() {
        return Ok(());
    }
    // Sorted, so that the index is walked once and two transactions cannot deadlock on it.
    sorted.sort_unstable_by_key(|(receipt, _)| receipt.key);
    if sorted.len() < COPY_FROM {
        let keys: Vec<Uuid> = sorted
            .iter()
            .map(|(receipt, _)| receipt.key.into())
            .collect();
        let (entries, fingerprints): (Vec<i64>, Vec<i64>) = sorted
            .iter()
            .map(|(receipt, entry)| (entry, receipt.fingerprint.0))
            .unzip();
        let trimmed: Vec<_> = sorted
            .iter()
            .map(|(receipt, _)| stored_trimmed(receipt))
            .collect();
        let spaces: Vec<_> = sorted
            .iter()
            .map(|(receipt, _)| receipt.space.map(NonZeroI32::get))
            .collect();
        let sql = format!(
            "INSERT INTO {}.receipt ({COLUMNS}) SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5)",
            db.schema
        );
        return Ok(db
            .execute(&sql, &[&keys, &entries, &fingerprints, &trimmed, &spaces])
            .await
            .map(drop)?);
    }
    let sql = format!(
        "COPY {}.receipt ({COLUMNS}) FROM STDIN (FORMAT binary)",
        db.schema
    );
    let mut sink = std::pin::pin!(db.client.copy_in::<_, Bytes>(&sql).await?);
    sink.feed(Bytes::from_static(COPY_HEADER)).await?;
    // The driver's own row writer sends every 4 kB, and checks each value's type.
    for some in sorted.chunks(COPY_ROWS_AT_ONCE) {
        let mut data = BytesMut::with_capacity(COPY_ROW_BYTES * some.len());
        for (receipt, entry) in some {
            data.put_i16(5);
            put_field(&mut data, Some(receipt.key.to_bytes()));
            put_field(&mut data, Some(entry.to_be_bytes()));
            put_field(&mut data, Some(receipt.fingerprint.0.to_be_bytes()));
            put_field(&mut data, stored_trimmed(receipt).map(i64::to_be_bytes));
            put_field(
                &mut data,
                receipt.space.map(|space| space.get().to_be_bytes()),
            );
        }
        sink.feed(data.freeze()).await?;
    }
    sink.feed(Bytes::from_static(COPY_TRAILER)).await?;
    sink.finish().await?;
    Ok(())
}

/// Writes receipts that say only that another consumer has applied the events. Returns how many
/// were new.
pub async fn import(db: Db<'_>, mut keys: Vec<Key>) -> Result<usize, Pause> {
    keys.sort_unstable();
    let sql = format!(
        "INSERT INTO {}.receipt SELECT unnest($1), 0, 0 ON CONFLICT DO NOTHING",
        db.schema
    );
    Ok(db
        .execute(
            &sql,
            &[&keys.into_iter().map(Uuid::from).collect::<Vec<_>>()],
        )
        .await? as usize)
}
