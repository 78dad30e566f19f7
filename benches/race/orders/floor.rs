//! Each shape's rows as one would write them by hand, a batch at a time. Like the pipelines, these
//! statements let no old event overwrite a newer one.

use std::collections::{BTreeMap, HashMap};

use super::event::{Event, Kind};
use super::heat::Events;
use crate::course::Course;
use crate::floor::{self, Batch, Statement, array};
use crate::results::Heat;

/// Those that apply a batch.
pub type Statements = fn(&[Event]) -> Vec<Statement>;

const HELPERS: &str = "CREATE TABLE deleted (id bigint PRIMARY KEY, version bigint NOT NULL);
    CREATE FUNCTION count_each(customers bigint[]) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE next bigint;
    BEGIN
        FOREACH next IN ARRAY customers LOOP
            INSERT INTO spend AS s VALUES (next, 1) ON CONFLICT (customer) DO UPDATE SET events = s.events + 1;
        END LOOP;
    END $$";

/// The upsert for `write_orders`, with this expression for the email and this filter.
macro_rules! upsert {
    ($email:literal, $filter:literal) => {
        concat!(
            "INSERT INTO orders AS o SELECT id, version, status, ", $email, ", total::numeric
            FROM unnest($1::int8[], $2::int8[], $3::text[], $4::text[], $5::text[]) AS e (id, version, status, email, total) ", $filter, "
            ON CONFLICT (id) DO UPDATE SET version = excluded.version, status = excluded.status, email = excluded.email, total = excluded.total
            WHERE o.version < excluded.version"
        )
    };
}

const UPSERT: &str = upsert!("email", "");
const UPSERT_LOWER_CASE: &str = upsert!("lower(email)", "");
const UPSERT_UNLESS_DELETED: &str = upsert!(
    "email",
    "WHERE NOT EXISTS (SELECT FROM deleted d WHERE d.id = e.id AND d.version > e.version)"
);
const DELETE: &str = "WITH marked AS (
        INSERT INTO deleted AS d SELECT * FROM unnest($1::int8[], $2::int8[])
        ON CONFLICT (id) DO UPDATE SET version = excluded.version WHERE d.version < excluded.version RETURNING *)
    DELETE FROM orders o USING marked WHERE o.id = marked.id AND o.version < marked.version";
const PATCH: &str = "INSERT INTO orders AS o SELECT id, version, status, email, total::numeric, note
    FROM unnest($1::int8[], $2::int8[], $3::text[], $4::text[], $5::text[], $6::text[]) AS e (id, version, status, email, total, note)
    ON CONFLICT (id) DO UPDATE SET version = excluded.version, status = excluded.status, email = excluded.email, total = excluded.total,
        note = coalesce(excluded.note, o.note)
    WHERE o.version < excluded.version";
const UPSERT_HALVES: &str = "INSERT INTO orders AS o SELECT * FROM unnest($1::int8[], $2::text[], $3::int8[], $4::text[], $5::int8[])
    ON CONFLICT (id) DO UPDATE SET
        placed = CASE WHEN excluded.placed_version > coalesce(o.placed_version, 0) THEN excluded.placed ELSE o.placed END,
        paid = CASE WHEN excluded.paid_version > coalesce(o.paid_version, 0) THEN excluded.paid ELSE o.paid END,
        placed_version = greatest(o.placed_version, excluded.placed_version),
        paid_version = greatest(o.paid_version, excluded.paid_version)";
const DELETE_LINES: &str = "DELETE FROM line WHERE id IN (
    SELECT id FROM unnest($1::int8[], $2::int8[]) AS e (id, version) JOIN orders USING (id, version))";
const INSERT_LINES: &str = "INSERT INTO line SELECT id, n, sku, quantity
    FROM unnest($1::int8[], $2::int8[], $3::int4[], $4::text[], $5::int4[]) AS e (id, version, n, sku, quantity)
    JOIN orders USING (id, version)";

pub fn run(course: &Course, events: &Events, statements: Statements) -> Heat {
    course.database.run(HELPERS);
    let partition = |event: &Event| event.partition(course.topic.partitions);
    let batch = |batch: &[Event]| Batch::new(batch.iter().map(|event| event.id), statements(batch));
    let warm_up = floor::shares(&events.warm_up, partition, batch);
    let timed = floor::shares(&events.timed, partition, batch);
    floor::run(course, &warm_up, &timed)
}

pub fn folded(batch: &[Event]) -> Vec<Statement> {
    vec![write_orders(UPSERT, &newest(batch))]
}

pub fn computed(batch: &[Event]) -> Vec<Statement> {
    vec![write_orders(UPSERT_LOWER_CASE, &newest(batch))]
}

/// A statement for the first version of each order, one for the second, and so on.
pub fn in_waves(batch: &[Event]) -> Vec<Statement> {
    let mut seen = HashMap::<i64, usize>::new();
    let mut waves = BTreeMap::<usize, Vec<Event>>::new();
    for event in batch {
        let versions = seen.entry(event.order).or_default();
        *versions += 1;
        waves.entry(*versions).or_default().push(*event);
    }
    waves.values().flat_map(|wave| folded(wave)).collect()
}

pub fn deletes(batch: &[Event]) -> Vec<Statement> {
    let (gone, living): (Vec<Event>, Vec<Event>) =
        newest(batch).iter().partition(|event| event.is_gone);
    vec![
        write_orders(UPSERT_UNLESS_DELETED, &living),
        by_version(DELETE, &gone),
    ]
}

pub fn patch(batch: &[Event]) -> Vec<Statement> {
    let mut notes: HashMap<i64, String> = batch
        .iter()
        .filter_map(|event| Some((event.order, event.note()?)))
        .collect();
    let rows = newest(batch);
    let mut upsert = write_orders(PATCH, &rows);
    upsert
        .arrays
        .push(array(rows.iter().map(|event| notes.remove(&event.order))));
    vec![upsert]
}

pub fn halves(batch: &[Event]) -> Vec<Statement> {
    let rows = newest(batch);
    let mut arrays = vec![array(rows.iter().map(|event| event.order))];
    for kind in [Kind::Placed, Kind::Paid] {
        let by_order: HashMap<i64, &Event> = batch
            .iter()
            .filter(|event| event.kind == kind)
            .map(|event| (event.order, event))
            .collect();
        let half = || rows.iter().map(|row| by_order.get(&row.order));
        arrays.push(array(half().map(|event| Some(event?.status()))));
        arrays.push(array(half().map(|event| Some(event?.version))));
    }
    vec![Statement::new(UPSERT_HALVES, arrays)]
}

pub fn with_lines(batch: &[Event]) -> Vec<Statement> {
    let rows = newest(batch);
    let parents: Vec<Event> = rows
        .iter()
        .flat_map(|event| event.lines().map(|_| *event))
        .collect();
    let lines = || rows.iter().flat_map(Event::lines);
    let mut insert = by_version(INSERT_LINES, &parents);
    insert.arrays.extend([
        array(lines().map(|line| line.number)),
        array(lines().map(|line| line.sku)),
        array(lines().map(|line| line.quantity)),
    ]);
    vec![
        write_orders(UPSERT, &rows),
        by_version(DELETE_LINES, &rows),
        insert,
    ]
}

/// The counter is the user's statement, so it runs for each event, in a loop inside Postgres.
pub fn with_counter(batch: &[Event]) -> Vec<Statement> {
    let mut customers: Vec<i64> = batch.iter().map(Event::customer).collect();
    // The connections share customers, and would deadlock in any other order.
    customers.sort_unstable();
    let count = Statement::new("SELECT count_each($1)", vec![array(customers.into_iter())]);
    vec![write_orders(UPSERT, &newest(batch)), count]
}

pub fn copied(batch: &[Event]) -> Vec<Statement> {
    let line = |event: &Event| {
        let Event { order, version, .. } = event;
        format!(
            "{order}\t{version}\t{}\t{}\t{}\n",
            event.status(),
            event.email(),
            event.total()
        )
    };
    vec![Statement {
        rows: Some(batch.iter().map(line).collect()),
        ..Statement::new("COPY versions FROM STDIN", Vec::new())
    }]
}

/// The last event of each order, in the order of the index.
fn newest(batch: &[Event]) -> Vec<Event> {
    let by_order: BTreeMap<i64, Event> = batch.iter().map(|event| (event.order, *event)).collect();
    by_order.into_values().collect()
}

/// Takes arrays of ids and of versions.
fn by_version(sql: &'static str, rows: &[Event]) -> Statement {
    let ids = array(rows.iter().map(|event| event.order));
    let versions = array(rows.iter().map(|event| event.version));
    Statement::new(sql, vec![ids, versions])
}

/// Takes an array for each column of `orders`.
fn write_orders(sql: &'static str, rows: &[Event]) -> Statement {
    let mut statement = by_version(sql, rows);
    statement.arrays.extend([
        array(rows.iter().map(Event::status)),
        array(rows.iter().map(Event::email)),
        array(rows.iter().map(Event::total)),
    ]);
    statement
}
