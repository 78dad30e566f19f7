//! The least that Postgres must do for a workload: Counterfoil's receipts and hand-written
//! statements, prepared beforehand and sent from memory on two connections.

use std::io::Write;

use postgres::types::ToSql;
use uuid::Uuid;

use crate::course::Course;
use crate::meters::Meters;
use crate::results::Heat;
use crate::support::database::connect;

const CONNECTIONS: i32 = 2;
const BATCH_EVENTS: usize = 20_000;
/// Without the format, the ledger takes this writer for the first release. The rest keeps the
/// planner to indexes, since these new tables have no statistics.
const SETTINGS: &str = "SET counterfoil.format = 2;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off";
const COPY_RECEIPTS: &str =
    "COPY counterfoil.receipt (key, entry, fingerprint) FROM STDIN (FORMAT binary)";
const BATCH_ROW: &str =
    "INSERT INTO counterfoil.batch (id, layout, streams, ends, entries, beaten_by)
    VALUES (nextval('counterfoil.batch_id'), 0, '{}', '{}', $1, '')";
/// What the batch's row holds for an event with one handler.
const ENTRY_BYTES: usize = 11;

pub type Array = Box<dyn ToSql + Sync>;

pub struct Statement {
    pub sql: &'static str,
    pub arrays: Vec<Array>,
    /// The text that a COPY takes.
    pub rows: Option<String>,
}

impl Statement {
    pub fn new(sql: &'static str, arrays: Vec<Array>) -> Self {
        Self {
            sql,
            arrays,
            rows: None,
        }
    }
}

/// One transaction.
pub struct Batch {
    events: usize,
    receipts: Vec<u8>,
    statements: Vec<Statement>,
}

/// The batches of one connection.
type Share = Vec<Batch>;

pub fn array<T: ToSql + Sync + 'static>(elements: impl Iterator<Item = T>) -> Array {
    Box::new(elements.collect::<Vec<T>>())
}

impl Batch {
    pub fn new(ids: impl Iterator<Item = Uuid>, statements: Vec<Statement>) -> Self {
        let mut ids: Vec<Uuid> = ids.collect();
        ids.sort_unstable();
        let mut receipts = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
        for (id, place) in ids.iter().zip(0_i64..) {
            let number = [&[0, 0, 0, 8], &place.to_be_bytes()[..]].concat();
            receipts.extend([&[0, 3, 0, 0, 0, 16], &id.as_bytes()[..], &number, &number].concat());
        }
        receipts.extend([255, 255]);
        Self {
            events: ids.len(),
            receipts,
            statements,
        }
    }
}

/// Gives each connection its partitions one after another, which folds the most versions.
pub fn shares<E: Clone>(
    events: &[E],
    partition: impl Fn(&E) -> i32,
    encode: impl Fn(&[E]) -> Batch,
) -> Vec<Share> {
    let share = |connection| {
        let mut own = events.to_vec();
        own.retain(|event| partition(event) % CONNECTIONS == connection);
        own.sort_by_key(&partition);
        own.chunks(BATCH_EVENTS).map(&encode).collect()
    };
    (0..CONNECTIONS).map(share).collect()
}

pub fn run(course: &Course, warm_up: &[Share], timed: &[Share]) -> Heat {
    course.migrate();
    write(&course.database.url, warm_up);
    let meters = Meters::start(&course.database, std::process::id());
    write(&course.database.url, timed);
    meters.stop(timed.iter().flatten().map(|batch| batch.events).sum())
}

fn write(url: &str, shares: &[Share]) {
    std::thread::scope(|scope| {
        for share in shares {
            scope.spawn(move || write_share(url, share));
        }
    });
}

fn write_share(url: &str, share: &[Batch]) {
    let mut client = connect(url);
    client.batch_execute(SETTINGS).unwrap();
    for batch in share {
        let mut transaction = client.transaction().unwrap();
        copy(&mut transaction, COPY_RECEIPTS, &batch.receipts);
        for Statement { sql, arrays, rows } in &batch.statements {
            let arrays: Vec<_> = arrays.iter().map(Box::as_ref).collect();
            match rows {
                Some(rows) => copy(&mut transaction, sql, rows.as_bytes()),
                None => drop(transaction.execute(*sql, &arrays).unwrap()),
            }
        }
        let entries = vec![0_u8; ENTRY_BYTES * batch.events];
        transaction.execute(BATCH_ROW, &[&entries]).unwrap();
        transaction.commit().unwrap();
    }
}

fn copy(transaction: &mut postgres::Transaction, sql: &str, rows: &[u8]) {
    let mut copy = transaction.copy_in(sql).unwrap();
    copy.write_all(rows).unwrap();
    copy.finish().unwrap();
}
