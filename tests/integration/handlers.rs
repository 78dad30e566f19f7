//! What handlers do to rows.

use serde_json::json;

use crate::world::{ADD, KEEP, Pipeline, World, column, counts};

const DELETES: &str = "\n    delete_when: { $.gone: true }";

fn put(key: i32, version: i64) -> String {
    json!({ "key": key, "version": version, "amount": version % 1000 }).to_string()
}

fn delete(key: i32, version: i64) -> String {
    json!({ "key": key, "version": version, "gone": true }).to_string()
}

fn by_position(world: &World, handlers: &str) -> Pipeline {
    Pipeline {
        event: "id: position",
        ..world.pipeline(handlers)
    }
}

#[test]
fn one_batch_with_a_delete_ends_as_one_at_a_time() {
    let world = World::new(1);
    world.db.run(
        "ALTER TABLE state ADD note text DEFAULT 'new'; INSERT INTO state VALUES (1, NULL, 0, 'old'), (3, 9, 9, 'old')",
    );
    let pipeline = by_position(&world, &format!("{KEEP}{DELETES}"));
    world.topic.send([
        put(1, 1),
        put(1, 2),
        delete(1, 3),
        put(1, 4),
        delete(2, 5),
        put(2, 4),
        delete(3, 8),
    ]);
    world.drain(&pipeline);
    assert_eq!(world.db.number("SELECT count(*) FROM counterfoil.batch"), 1);
    world.topic.send([put(2, 4)]);
    assert_eq!(world.drain(&pipeline)["handlers"]["keep"]["stale"], 1);
    assert_eq!(
        world.db.rows("SELECT * FROM state ORDER BY key"),
        ["1|4|4|new", "3|9|9|old"]
    );
}

#[test]
fn no_handler_or_pipeline_revives_a_deleted_row() {
    let world = World::new(1);
    let other = KEEP.replace(
        "name: keep",
        "name: other\n    when: { $.gone: { exists: false } }",
    );
    let deleter = format!("{KEEP}{DELETES}\n    when: {{ $.gone: true }}");
    world
        .topic
        .send([delete(1, 5), put(1, 4), put(2, 7), delete(2, 6)]);
    world.drain(&by_position(&world, &format!("{deleter}{other}")));
    world.drain(&Pipeline {
        name: "backfill".into(),
        group: format!("{}b", world.topic.name),
        ..by_position(&world, &other)
    });
    assert_eq!(world.db.rows("SELECT key, version FROM state"), ["2|7"]);
}

#[test]
fn ranks_keep_every_digit_and_ties_go_to_the_later_event() {
    let world = World::new(1);
    let pipeline = by_position(&world, KEEP);
    let tie = |amount: i32| json!({ "key": 2, "version": 1, "amount": amount }).to_string();
    world.topic.send([
        put(1, 9_007_199_254_740_993),
        put(1, 9_007_199_254_740_992),
        tie(1),
        tie(2),
    ]);
    assert_eq!(
        world.drain(&pipeline)["handlers"]["keep"],
        json!({ "applied": 2, "stale": 1, "superseded": 1, "repeat": 0, "expired": 0, "ties": 1 })
    );
    world.topic.send([put(1, 9_007_199_254_740_992), tie(3)]);
    assert_eq!(
        world.drain(&pipeline)["handlers"]["keep"],
        json!({ "applied": 1, "stale": 1, "superseded": 0, "repeat": 0, "expired": 0, "ties": 1 })
    );
    assert_eq!(
        world.db.rows("SELECT * FROM state ORDER BY key"),
        ["1|9007199254740993|993", "2|1|3"]
    );
}

#[test]
fn handlers_rank_their_own_columns_of_one_row() {
    let world = World::new(1);
    world.db.run("CREATE TABLE request (id int PRIMARY KEY, days int, days_at timestamptz, seq numeric, decision text, decided int)");
    let handlers = "
  - { name: days, types: [Days], upsert: request, key: [id], newest_by: [days_at, seq], values: { id: $.id, days: $.v, days_at: event.time, seq: $.n } }
  - { name: decision, types: [Decision], upsert: request, key: [id], newest_by: [decided], values: { id: $.id, decision: $.v, decided: $.n } }";
    let event = |(kind, value, n): (&str, &str, &str)| {
        format!(r#"{{"type":"{kind}","id":1,"v":"{value}","n":{n},"at":"2030-01-01T00:00:00Z"}}"#)
    };
    world.topic.send(
        [
            ("Decision", "yes", "9"),
            ("Days", "5", "0.10000000000000001"),
            ("Days", "4", "0.1"),
            ("Decision", "no", "8"),
            ("Other", "", "0"),
        ]
        .map(event),
    );
    let report = world.drain(&Pipeline {
        event: "id: position, type: $.type, time: $.at",
        ..world.pipeline(handlers)
    });
    assert_eq!(
        (
            counts(&report),
            world.db.rows("SELECT days, decision FROM request")
        ),
        ([4, 0, 0, 1, 0], vec!["5|yes".to_owned()])
    );
}

#[test]
fn a_tombstone_deletes_by_the_records_key() {
    let world = World::new(1);
    let handler = "
  - { name: h, types: [Put], upsert: state, key: [key], newest_by: [version], delete_when: tombstone,
      values: { key: key.id, version: kafka.offset, amount: $.amount } }";
    let keyed = |key: &'static str| world.topic.record(0).key(key.as_bytes());
    let bodies = [1, 2].map(|id| json!({ "id": id, "type": "Put", "amount": id }).to_string());
    world.topic.send_records([
        keyed(r#"{"id":1}"#).payload(bodies[0].as_bytes()),
        keyed(r#"{"id":2}"#).payload(bodies[1].as_bytes()),
        keyed(r#"{"id":1}"#),
    ]);
    assert_eq!(
        counts(&world.drain(&Pipeline {
            event: "id: $.id, type: $.type",
            ..world.pipeline(handler)
        })),
        [3, 0, 0, 0, 0]
    );
    assert_eq!(world.db.rows("SELECT * FROM state"), ["2|1|2"]);
}

#[test]
fn the_handlers_of_an_event_fail_together_even_when_its_version_is_folded_away() {
    let world = World::new(1);
    let log = "\n  - { name: log, upsert: total, key: [key], values: { key: $.version, amount: $.amount } }";
    world.topic.send([
        put(1, 1),
        json!({ "key": 1, "version": 2, "amount": -1 }).to_string(),
        put(1, 3),
    ]);
    let pipeline = by_position(&world, &format!("{log}{KEEP}"));
    assert_eq!(counts(&world.drain(&pipeline)), [2, 0, 0, 0, 1]);
    assert_eq!(
        world.db.rows("SELECT key FROM total ORDER BY key"),
        ["1", "3"]
    );
    assert_eq!(column(&world.failures(&pipeline), "handler"), ["keep"]);
}

#[test]
fn a_second_unique_index_sees_events_in_arrival_order() {
    let world = World::new(1);
    world
        .db
        .run("ALTER TABLE state ADD UNIQUE (amount); INSERT INTO state VALUES (1, 0, 7)");
    let event = |(key, amount): (i32, i32)| {
        json!({ "key": key, "version": 1, "amount": amount }).to_string()
    };
    // The first takes a value that the second has not yet given up.
    world.topic.send([(2, 7), (1, 8), (3, 7)].map(event));
    assert_eq!(
        counts(&world.drain(&by_position(&world, KEEP))),
        [2, 0, 0, 0, 1]
    );
    assert_eq!(
        world.db.rows("SELECT key, amount FROM state ORDER BY key"),
        ["1|8", "3|7"]
    );
}

#[test]
fn an_event_older_than_max_age_is_recorded_as_expired() {
    let world = World::new(1);
    let event = |hours: i64| {
        json!({ "id": hours, "key": 1, "amount": hours, "at": (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours)).to_string() }).to_string()
    };
    world.topic.send([event(23), event(25)]);
    let report = world.drain(&Pipeline {
        event: "id: $.id, time: $.at",
        ..world.pipeline(&format!("{ADD}\n    max_age: 24h"))
    });
    assert_eq!(
        (
            counts(&report),
            &report["handlers"]["add"]["expired"],
            world.total()
        ),
        ([2, 0, 0, 0, 0], &json!(1), 23)
    );
}

#[test]
fn conditions_choose_events() {
    let world = World::new(1);
    let bodies = [
        r#"{"v":1}"#,
        r#"{"v":1.0}"#,
        r#"{"v":"2"}"#,
        r#"{"v":9007199254740993}"#,
        r#"{"v":null}"#,
        r#"{"at":"2030-01-01T01:00:00+02:00"}"#,
    ];
    world.topic.send(bodies);
    let conditions = [
        ("{ $.v: 1 }", "0,1"),
        ("{ $.v: [2, null] }", "2,4"),
        ("{ $.v: { not: [1, 2] } }", "3,4,5"),
        ("{ $.v: { exists: false } }", "5"),
        ("{ $.v: { gt: 9007199254740992 } }", "3"),
        ("{ $.v: { gte: 1, lt: 2 }, kafka.offset: { lte: 0 } }", "0"),
        (
            "{ any: [{ $.v: 2 }, { $.at: { lt: '2030-01-01T00:00:00Z' } }] }",
            "2,5",
        ),
    ];
    world.db.run("CREATE TABLE chosen (handler int, at int)");
    let handler = |(index, (when, _)): (usize, &(&str, &str))| {
        format!(
            "\n  - {{ name: h{index}, when: {when}, values: {{ h: {{ const: {index} }}, at: kafka.offset }}, sql: 'INSERT INTO chosen VALUES (:h, :at)' }}"
        )
    };
    world.drain(&by_position(
        &world,
        &conditions
            .iter()
            .enumerate()
            .map(handler)
            .collect::<String>(),
    ));
    assert_eq!(
        world.db.rows("SELECT string_agg(at::text, ',' ORDER BY at) FROM chosen GROUP BY handler ORDER BY handler"),
        conditions.map(|(_, at)| at)
    );
}

#[test]
fn absent_is_not_null() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text, topic text)");
    let pipeline = by_position(
        &world,
        "\n  - { name: h, upsert: t, key: [id], values: { id: kafka.offset, a: $.a, b: { from: \"$['b b'][0]\", optional: true }, c: { from: $.c, default: 0.10 } } }",
    );
    world
        .topic
        .send([r#"{"a":null}"#, r#"{"a":"a","b b":["b"],"c":null}"#, "{}"]);
    world.drain(&pipeline);
    assert_eq!(
        world.db.rows("SELECT id, a, b, c FROM t ORDER BY id"),
        ["0|NULL|NULL|0.10", "1|a|b|NULL"]
    );
    assert_eq!(
        column(&world.failures(&pipeline), "reason"),
        ["missing_value"]
    );
}

#[test]
fn quoted_mixed_case_and_partitioned_tables_work() {
    let world = World::new(1);
    world.db.run(
        r#"CREATE SCHEMA "Pay Roll"; CREATE TABLE "Pay Roll"."Leave""s" ("Key" int PRIMARY KEY, "order" bigint, "a""b" int) PARTITION BY HASH ("Key");
           CREATE TABLE p0 PARTITION OF "Pay Roll"."Leave""s" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE p1 PARTITION OF "Pay Roll"."Leave""s" FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           CREATE TABLE "Plain" (key int PRIMARY KEY)"#,
    );
    let handlers = r#"
  - { name: quoted, upsert: '"Pay Roll"."Leave""s"', key: [Key], newest_by: [order], delete_when: { $.gone: true },
      values: { Key: $.key, order: $.version, 'a"b': $.amount } }
  - { name: unquoted, upsert: public.Plain, key: [key], values: { key: $.key } }"#;
    world
        .topic
        .send([put(1, 2), put(2, 2), put(3, 2), put(4, 2)]);
    world.drain(&by_position(&world, handlers));
    world
        .topic
        .send([put(1, 1), put(2, 3), delete(3, 3), put(4, 3), delete(4, 4)]);
    world.drain(&by_position(&world, handlers));
    assert_eq!(
        world
            .db
            .rows(r#"SELECT * FROM "Pay Roll"."Leave""s" ORDER BY 1"#),
        ["1|2|2", "2|3|3"]
    );
    assert_eq!(world.db.number(r#"SELECT count(*) FROM "Plain""#), 4);
}

#[test]
fn sql_sees_what_earlier_events_and_handlers_wrote() {
    let world = World::new(1);
    let add_current = ADD.replace(
        "VALUES (:key, :amount)",
        "SELECT key, amount FROM state WHERE key = :key",
    );
    world
        .topic
        .send([put(1, 1), put(1, 10), put(1, 5), put(1, 100)]);
    world.drain(&by_position(&world, &format!("{KEEP}{add_current}")));
    assert_eq!(world.total(), 1 + 10 + 10 + 100);
}

#[test]
fn triggers_see_each_event_once_and_in_arrival_order() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE seen (n serial, what text);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen (what) VALUES (NEW.key || 'v' || NEW.version); RETURN NEW; END $$;
         CREATE TRIGGER see BEFORE INSERT ON state FOR EACH ROW EXECUTE FUNCTION see()",
    );
    world.topic.send([put(2, 2), put(1, 1), put(2, 1)]);
    world.drain(&by_position(&world, KEEP));
    assert_eq!(
        world.db.rows("SELECT what FROM seen ORDER BY n"),
        ["2v2", "1v1", "2v1"]
    );
}

#[test]
fn a_key_and_a_rank_may_be_computed() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE person (email text PRIMARY KEY, seen timestamptz, name text)");
    let pipeline = world.pipeline(
        "
  - name: people
    values:
      written: { from: $.email, store: false }
      email: { sql: lower(:written) }
      day: { from: $.day, type: int, store: false }
      seen: { sql: 'to_timestamp(:day * 86400)' }
      name: $.name
    key: [email]
    newest_by: [seen]
    upsert: person
    delete_when: { $.name: gone }",
    );
    let people = [
        (Some("A@x"), 2, "new"),
        (Some("a@X"), 1, "old"),
        (None, 1, "no one"),
        (Some("B@x"), 5, "gone"),
        (Some("b@X"), 4, "late"),
    ];
    let event = |((email, day, name), id)| {
        serde_json::json!({ "id": id, "email": email, "day": day, "name": name }).to_string()
    };
    world.topic.send(people.into_iter().zip(0..).map(event));
    assert_eq!(counts(&world.drain(&pipeline)), [4, 0, 0, 0, 1]);
    assert_eq!(
        world
            .db
            .rows("SELECT email, extract(epoch FROM seen)::int / 86400, name FROM person"),
        ["a@x|2|new"]
    );
    assert_eq!(world.failures(&pipeline)[0]["reason"], "missing_value");
}

#[test]
fn a_computed_key_that_returns_no_row_fails_its_own_event() {
    let world = World::new(1);
    let pipeline = world.pipeline(
        r"
  - name: add
    values: { ref: $.ref, order: { sql: '(regexp_matches(:ref, ''ORD-(\d+)''))[1]' }, parts: { sql: 'ARRAY[1.4]', type: 'int[]' } }
    once_per: [order, parts]
    sql: INSERT INTO total AS t VALUES (0, 1) ON CONFLICT (key) DO UPDATE SET amount = t.amount + 1",
    );
    let references = ["none", "ORD-1", "ORD-2", "again ORD-2"];
    world.topic.send(
        references
            .iter()
            .zip(0..)
            .map(|(text, id)| json!({ "id": id, "ref": text }).to_string()),
    );
    world.drain(&pipeline);
    assert_eq!(
        (
            column(&world.failures(&pipeline), "event_id"),
            world.total()
        ),
        (vec!["0"], 2)
    );
}
