//! The least that Postgres must do for Counterfoil's receipts and rows: they are encoded beforehand,
//! and written from memory on two connections.

use std::collections::BTreeMap;
use std::io::Write;

use crate::contenders::Course;
use crate::events::{Event, Events};
use crate::meters::{Meters, to_its_end};
use crate::results::Heat;
use crate::support::database::connect;

const CONNECTIONS: i32 = 2;
const BATCH_EVENTS: usize = 20_000;
const COPY_RECEIPTS: &str =
    "COPY counterfoil.receipt (key, entry, fingerprint) FROM STDIN (FORMAT binary)";
const BATCH_ROW: &str =
    "INSERT INTO counterfoil.batch (id, layout, streams, ends, entries, beaten_by)
    VALUES (nextval('counterfoil.batch_id'), 0, '{}', '{}', $1, '')";
const UPSERT: &str = "INSERT INTO balance AS b SELECT * FROM unnest($1::int8[], $2::int8[], $3::float8[], $4::text[], $5::text[])
    ON CONFLICT (employee_id) DO UPDATE SET version = excluded.version, days = excluded.days, kind = excluded.kind, note = excluded.note
    WHERE b.version < excluded.version";

struct Encoded {
    receipts: Vec<u8>,
    entries: Vec<u8>,
    keys: Vec<i64>,
    versions: Vec<i64>,
    days: Vec<f64>,
}

fn encode(batch: &mut [Event]) -> Encoded {
    let newest: BTreeMap<i64, Event> = batch.iter().map(|event| (event.key, *event)).collect();
    batch.sort_unstable_by_key(|event| event.id);
    let mut receipts = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for Event { id, version, .. } in &*batch {
        let number = [&[0, 0, 0, 8], &version.to_be_bytes()[..]].concat();
        receipts.extend([&[0, 3, 0, 0, 0, 16], &id.as_bytes()[..], &number, &number].concat());
    }
    receipts.extend([255, 255]);
    Encoded {
        receipts,
        entries: vec![0; 11 * batch.len()],
        keys: newest.keys().copied().collect(),
        versions: newest.values().map(|event| event.version).collect(),
        days: newest.values().map(|event| event.days).collect(),
    }
}

/// For each connection, its partitions one after another, which folds the most versions.
fn shares(events: &Events, stretch: &[Event]) -> Vec<Vec<Encoded>> {
    let share = |connection| {
        let mut own: Vec<Event> = stretch.to_vec();
        own.retain(|event| events.partition(event) % CONNECTIONS == connection);
        own.sort_by_key(|event| events.partition(event));
        own.chunks_mut(BATCH_EVENTS).map(encode).collect()
    };
    (0..CONNECTIONS).map(share).collect()
}

fn write(url: &str, note: &str, shares: &[Vec<Encoded>]) {
    let write_share = |share: &[Encoded]| {
        let mut client = connect(url);
        // Without it, the ledger takes this writer for the first release.
        client.batch_execute("SET counterfoil.format = 2").unwrap();
        for Encoded {
            receipts,
            entries,
            keys,
            versions,
            days,
        } in share
        {
            let mut transaction = client.transaction().unwrap();
            let mut copy = transaction.copy_in(COPY_RECEIPTS).unwrap();
            copy.write_all(receipts).unwrap();
            copy.finish().unwrap();
            transaction
                .execute(
                    UPSERT,
                    &[
                        keys,
                        versions,
                        days,
                        &vec!["annual"; keys.len()],
                        &vec![note; keys.len()],
                    ],
                )
                .unwrap();
            transaction.execute(BATCH_ROW, &[entries]).unwrap();
            transaction.commit().unwrap();
        }
    };
    std::thread::scope(|scope| {
        shares
            .iter()
            .for_each(|share| _ = scope.spawn(|| write_share(share)))
    });
}

pub fn run(course: &Course, events: &Events) -> Heat {
    to_its_end(course.launch(&mut course.counterfoil(&["migrate"])), 0);
    write(
        &course.database.url,
        &events.note,
        &shares(events, &events.warm_up),
    );
    let timed = shares(events, &events.timed);
    let meters = Meters::start(&course.database, std::process::id());
    write(&course.database.url, &events.note, &timed);
    meters.stop(events.timed.len())
}
