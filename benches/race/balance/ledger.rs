//! A ledger that has grown large, and the operator's commands on it.

use super::events::Events;
use super::pipeline;
use super::producer::produce;
use super::traffic::Traffic;
use crate::contenders::Contender;
use crate::course::Course;
use crate::meters::to_its_end;
use crate::options::Options;
use crate::results::Heat;
use crate::support::database::Database;

/// Adds month-old receipts with random keys. The index is left as full as random inserts leave one.
pub fn fill(course: &Course, receipts: usize) {
    course.migrate();
    course.database.run(&format!(
        "SET search_path = counterfoil; SET maintenance_work_mem = '1GB';
         INSERT INTO layout VALUES (0, 'race', '{{balance}}');
         INSERT INTO batch (id, layout, applied_at, newest_event, streams, ends, entries, beaten_by)
         SELECT nextval('batch_id'), 0, now() - interval '30 days', now() - interval '30 days', '{{}}', '{{}}', repeat('0', 220000)::bytea, ''
         FROM generate_series(0, {receipts} / 20000);
         ALTER TABLE receipt DROP CONSTRAINT receipt_pkey;
         INSERT INTO receipt SELECT encode(int8send(hashint8extended(n, 1)) || int8send(n), 'hex')::uuid, ((1 + n / 20000) << 20) + n % 20000, 0
         FROM (SELECT generate_series(1::bigint, {receipts})) AS numbers (n);
         ALTER TABLE receipt ADD PRIMARY KEY (key) WITH (fillfactor = 70);
         RESET ALL"
    ));
    course.database.run("VACUUM ANALYZE counterfoil.receipt");
}

pub fn filled_receipts_left(database: &Database) -> i64 {
    database.number("SELECT count(*) FROM counterfoil.receipt WHERE fingerprint = 0")
}

/// Every table of the ledger, with its indexes.
pub fn bytes_an_event(database: &Database) -> f64 {
    let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'counterfoil'::regnamespace AND relkind = 'r'";
    database.number(size) as f64
        / database.number("SELECT count(*) FROM counterfoil.receipt") as f64
}

pub fn time_questions(course: &Course, events: &Events) -> Heat {
    let explain = to_its_end(
        course.launch(
            course
                .counterfoil(&["explain"])
                .arg(events.timed[0].id.to_string()),
        ),
        0,
    );
    let status = to_its_end(course.launch(&mut course.counterfoil(&["status"])), 0);
    Heat::from([("explain_seconds", explain.0), ("status_seconds", status.0)])
}

/// Parks every event for a misspelt selector, then lists them, and retries them with the right one.
pub fn failures(traffic: &Traffic, _: &Contender, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let mut events = Events::new(traffic, options.events, options.keys);
    events.warm_up.clear();
    produce(&course, &events, &events.timed, options);
    let file = course.pipeline_file();
    let right = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, right.replace("$.note", "$.notes") + "breaker: false").unwrap();
    let run = |words: &[&str]| to_its_end(course.launch(&mut course.counterfoil(words)), 0);
    let park = run(&["run", "--until-idle"]);
    let list = run(&["failures", "list", "--json"]);
    assert_eq!(
        course
            .database
            .number("SELECT count(*) FROM counterfoil.inbox") as usize,
        events.timed.len()
    );
    std::fs::write(&file, right).unwrap();
    let retry = run(&["failures", "retry", "--all"]);
    Heat::from([
        ("park_seconds", park.0),
        ("park_peak_mb", park.1),
        ("list_seconds", list.0),
        ("list_peak_mb", list.1),
        ("retry_seconds", retry.0),
        ("retry_peak_mb", retry.1),
        ("wrong_rows", events.wrong_rows(&course.database) as f64),
    ])
}
