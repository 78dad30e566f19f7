//! Events that Postgres refuses are found together, whatever refuses them.

use serde_json::{Value, json};

use super::database::Database;
use super::rig::Rig;

const EVENTS: i64 = 600;
const UPSERT: &str = "values: { k: $.k, v: $.number, x: $.x }, key: [k], newest_by: [v], upsert: t";

struct Case {
    /// Makes the column `x` of the table `t`.
    setup: &'static str,
    handler: &'static str,
    /// The values of `x`. A good one of `null` stands for the key.
    good: Value,
    bad: Value,
    /// The failures' reason and SQLSTATE.
    failure: &'static str,
}

fn cases() -> Vec<Case> {
    let upsert = |setup, good, bad, failure| Case {
        setup,
        handler: UPSERT,
        good,
        bad,
        failure,
    };
    let number = |setup, failure| upsert(setup, Value::Null, json!(-1), failure);
    let text = |setup, good, failure| upsert(setup, json!(good), json!("too long"), failure);
    let check = "ALTER TABLE t ADD x int CHECK (x >= 0)";
    let parents = "CREATE TABLE p (x int PRIMARY KEY); INSERT INTO p SELECT generate_series(0, 99)";
    vec![
        number(check, "constraint 23514"),
        number("CREATE DOMAIN d AS int CHECK (VALUE >= 0); ALTER TABLE t ADD x d", "constraint 23514"),
        number("ALTER TABLE t ADD x int UNIQUE; INSERT INTO t VALUES (-1, 0, -1)", "constraint 23505"),
        number(
            "ALTER TABLE t ADD x int, ADD EXCLUDE (x WITH =); INSERT INTO t VALUES (-1, 0, -1)",
            "constraint 23P01",
        ),
        number(format!("{parents}; ALTER TABLE t ADD x int REFERENCES p").leak(), "missing_parent 23503"),
        number(
            format!("{parents}; ALTER TABLE t ADD x int REFERENCES p INITIALLY DEFERRED").leak(),
            "missing_parent 23503",
        ),
        number(
            "ALTER TABLE t ADD x int;
             CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ASSERT NEW.x >= 0; RETURN NEW; END $$;
             CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
            "rejected P0004",
        ),
        upsert("ALTER TABLE t ADD x numeric(4, 2)", json!(1.5), json!(99.999), "bad_value 22003"),
        text("ALTER TABLE t ADD x varchar(3)", "abc", "bad_value 22001"),
        upsert("ALTER TABLE t ADD x text; CREATE INDEX ON t ((x::int))", json!("1"), json!("one"), "bad_value 22P02"),
        upsert("ALTER TABLE t ADD x int; CREATE INDEX ON t (k) WHERE 1 / x > 0", json!(1), json!(0), "bad_value 22012"),
        upsert("ALTER TABLE t ADD x text; CREATE INDEX ON t (x)", json!("a"), json!(incompressible()), "too_large 54000"),
        text("CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ADD x e", "a", "bad_value 22P02"),
        text("ALTER TABLE t ADD x tsquery", "a & b", "bad_value 42601"),
        Case {
            handler: "values: { k: $.k, v: $.number, x: $.x },
                sql: 'INSERT INTO t VALUES (:k, :v, :x) ON CONFLICT (k) DO UPDATE SET v = :v'",
            ..number(check, "constraint 23514")
        },
        Case {
            handler: "values: { k: $.x, v: $.number }, key: [k], newest_by: [v], update: t",
            ..number("INSERT INTO t SELECT generate_series(0, 99)", "missing_parent")
        },
    ]
}

fn incompressible() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..4000).map(|_| random.alphanumeric()).collect()
}

fn is_bad(number: i64) -> bool {
    number % 7 == 3
}

fn rig(database: &Database, setup: &str, handler: &str) -> Rig {
    database.run(&format!(
        "CREATE TABLE t (k int PRIMARY KEY, v int); {setup}"
    ));
    let file = format!(
        "sources: [{{ name: s, kafka: {{ topics: [t] }}, event: {{ id: $.number }} }}]
breaker: false
handlers: [{{ name: h, {handler} }},
  {{ name: tell, values: {{ k: $.k }}, batch_sql: 'SELECT count(*) FROM events' }}]"
    );
    Rig::new(database, "test", &file)
}

#[test]
fn a_few_transactions_park_them_all_once_and_write_the_rest() {
    for case in cases() {
        let database = Database::new();
        let mut rig = rig(&database, case.setup, case.handler);
        let event = |number: i64| {
            let key = number % 100;
            let x = match &case.good {
                _ if is_bad(number) => case.bad.clone(),
                Value::Null => json!(key),
                good => good.clone(),
            };
            json!({ "number": number, "k": key, "x": x }).to_string()
        };
        // Each event comes twice in its batch, and once more in the next.
        rig.apply((0..EVENTS).flat_map(|number| [event(number), event(number)]))
            .unwrap();
        rig.apply((0..EVENTS).map(event)).unwrap();

        let setup = case.setup;
        let parked = database.rows(
            "SELECT event_id || ' ' || concat_ws(' ', reason, sqlstate) FROM counterfoil.failures ORDER BY event_id::int",
        );
        let bad = (0..EVENTS).filter(|&number| is_bad(number));
        let expected: Vec<String> = bad
            .map(|number| format!("{number} {}", case.failure))
            .collect();
        assert_eq!(parked, expected, "{setup}");

        let newest = |key| (0..EVENTS).rfind(|&number| number % 100 == key && !is_bad(number));
        let expected: Vec<String> = (0..100).filter_map(newest).map(|v| v.to_string()).collect();
        assert_eq!(
            database.rows("SELECT v FROM t WHERE k >= 0 ORDER BY k"),
            expected,
            "{setup}"
        );

        let begun = database.rows("SELECT last_value FROM counterfoil.batch_id");
        let begun: u32 = begun[0].parse().unwrap();
        assert!(begun <= 24, "{setup}: {begun} transactions");
    }
}

#[test]
fn a_value_that_is_given_up_within_the_batch_is_free_for_the_next_row() {
    let database = Database::new();
    let setup = "ALTER TABLE t ADD x int UNIQUE; INSERT INTO t SELECT k, -1, k FROM generate_series(0, 49) AS k";
    let mut rig = rig(&database, setup, UPSERT);
    // Each row takes the value that the one before it has just left. The last wants one that is taken.
    let moves = (0..50).map(|key| (key, key - 1)).chain([(50, 7)]);
    let event = |(key, x)| json!({ "number": key, "k": key, "x": x }).to_string();
    rig.apply(moves.map(event)).unwrap();
    assert_eq!(
        database.rows("SELECT event_id FROM counterfoil.failures"),
        ["50"]
    );
    assert_eq!(
        database.rows("SELECT count(*) FROM t WHERE x = k - 1"),
        ["50"]
    );
}

#[test]
fn an_update_after_its_rows_delete_waits_although_its_value_is_bad() {
    let database = Database::new();
    let setup =
        "ALTER TABLE t ADD x int CHECK (x >= 0); INSERT INTO t VALUES (0, -1, 0), (1, -1, 0)";
    let handler = "values: { k: $.k, v: $.number, x: $.x }, key: [k], newest_by: [v], update: t, delete_when: { $.x: 9 }";
    let mut rig = rig(&database, setup, handler);
    let events = [(0, -1); 20].into_iter().chain([(1, 9), (1, -1)]);
    let event = |(number, (key, x))| json!({ "number": number, "k": key, "x": x }).to_string();
    rig.apply(events.enumerate().map(event)).unwrap();
    assert_eq!(
        database.rows("SELECT reason, count(*) FROM counterfoil.failures GROUP BY 1 ORDER BY 1"),
        ["constraint|20", "missing_parent|1"]
    );
}
