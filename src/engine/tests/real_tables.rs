//! Tables with triggers, indexes and foreign keys end as if events had been applied one at a time.
//!
//! The model is Postgres itself: hand-written statements, run for each event in a twin schema.

use fastrand::Rng;
use serde_json::{Value, json};

use super::database::Database;
use super::rig::Rig;

struct Scene {
    name: &'static str,
    /// Run after `TABLES`.
    setup: &'static str,
    handlers: &'static str,
    /// PL/pgSQL for one event `e`. An error fails it.
    model: &'static str,
}

const TABLES: &str = "
    CREATE TABLE parents (id int PRIMARY KEY, version int, a int CHECK (a <> 13), b int, writes int NOT NULL DEFAULT 0);
    CREATE TABLE children (id int, line int, parent int, a int, PRIMARY KEY (id, line));
    CREATE TABLE log (number serial, id int, a int);
    CREATE TABLE markers (id int PRIMARY KEY, version int);
    CREATE TABLE failed (number int);
    CREATE FUNCTION count_writes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.writes := OLD.writes + 1; RETURN NEW; END $$;
    CREATE FUNCTION double_a() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.b := NEW.a * 2; RETURN NEW; END $$;
    CREATE FUNCTION log_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO SCHEMA.log (id, a) VALUES (NEW.id, NEW.a); RETURN NEW; END $$";

const ROWS: [&str; 3] = [
    "SELECT * FROM SCHEMA.parents ORDER BY id",
    "SELECT * FROM SCHEMA.children ORDER BY id, line",
    "SELECT id, a FROM SCHEMA.log ORDER BY number",
];

const RANKED: &str = "
- { name: p, types: [Put, Delete], upsert: SCHEMA.parents, key: [id], newest_by: [version], delete_when: { event.type: Delete },
    values: { id: $.id, version: $.version, a: $.a } }";

const RANKED_MODEL: &str = "
    IF e.version < (SELECT version FROM markers WHERE id = e.id) THEN NULL;
    ELSIF e.type = 'Put' THEN
        INSERT INTO parents AS p (id, version, a) VALUES (e.id, e.version, e.a)
        ON CONFLICT (id) DO UPDATE SET version = e.version, a = e.a WHERE p.version < e.version;
    ELSIF e.type = 'Delete' THEN
        DELETE FROM parents WHERE id = e.id AND version < e.version;
        INSERT INTO markers VALUES (e.id, e.version) ON CONFLICT (id) DO UPDATE SET version = e.version;
    END IF;";

const UNRANKED: &str = "
- { name: p, types: [Put, Delete], upsert: SCHEMA.parents, key: [id], delete_when: { event.type: Delete }, values: { id: $.id, a: $.a } }";

const UNRANKED_MODEL: &str = "
    IF e.type = 'Put' THEN
        INSERT INTO parents (id, a) VALUES (e.id, e.a) ON CONFLICT (id) DO UPDATE SET a = e.a;
    ELSIF e.type = 'Delete' THEN
        DELETE FROM parents WHERE id = e.id;
    END IF;";

const FAMILY: &str = "UNRANKED
- { name: c, types: [Patch], upsert: SCHEMA.children, key: [id, line], values: { id: $.id, line: $.line, parent: $.parent, a: $.a } }";

const FAMILY_MODEL: &str = "UNRANKED
    IF e.type = 'Patch' THEN
        INSERT INTO children VALUES (e.id, e.line, e.parent, e.a) ON CONFLICT (id, line) DO UPDATE SET parent = e.parent, a = e.a;
    END IF;";

const RANKED_CHILDREN: &str = "
- { name: p, types: [Delete], upsert: SCHEMA.parents, key: [id], values: { id: $.id, a: $.a } }
- { name: c, types: [Put, Patch], upsert: SCHEMA.children, key: [id, line], newest_by: [version],
    values: { id: $.id, line: $.line, parent: $.parent, version: $.version } }";

const RANKED_CHILDREN_MODEL: &str = "
    SET CONSTRAINTS ALL IMMEDIATE;
    IF e.type = 'Delete' THEN
        INSERT INTO parents (id, a) VALUES (e.id, e.a) ON CONFLICT (id) DO UPDATE SET a = e.a;
    ELSE
        INSERT INTO children AS c (id, line, parent, version) VALUES (e.id, e.line, e.parent, e.version)
        ON CONFLICT (id, line) DO UPDATE SET parent = e.parent, version = e.version WHERE c.version < e.version;
    END IF;";

const COUNT_WRITES: &str =
    "CREATE TRIGGER t BEFORE UPDATE ON parents FOR EACH ROW EXECUTE FUNCTION count_writes()";

const SCENES: &[Scene] = &[
    Scene {
        name: "trigger",
        setup: COUNT_WRITES,
        handlers: RANKED,
        model: RANKED_MODEL,
    },
    Scene {
        name: "logging_trigger",
        setup: "CREATE TRIGGER t AFTER INSERT OR UPDATE ON parents FOR EACH ROW EXECUTE FUNCTION log_write()",
        handlers: RANKED,
        model: RANKED_MODEL,
    },
    Scene {
        name: "folded_trigger",
        setup: "CREATE TRIGGER t BEFORE INSERT OR UPDATE ON parents FOR EACH ROW EXECUTE FUNCTION double_a()",
        handlers: "
- { name: p, types: [Put, Delete], upsert: SCHEMA.parents, key: [id], fold: true, delete_when: { event.type: Delete }, values: { id: $.id, a: $.a } }",
        model: UNRANKED_MODEL,
    },
    Scene {
        name: "second_unique_index",
        setup: "CREATE UNIQUE INDEX ON parents (a)",
        handlers: UNRANKED,
        model: UNRANKED_MODEL,
    },
    Scene {
        name: "cascade",
        setup: "ALTER TABLE children ADD FOREIGN KEY (id) REFERENCES parents ON DELETE CASCADE",
        handlers: FAMILY,
        model: FAMILY_MODEL,
    },
    Scene {
        name: "restrict",
        setup: "ALTER TABLE children ADD FOREIGN KEY (id) REFERENCES parents",
        handlers: FAMILY,
        model: FAMILY_MODEL,
    },
    Scene {
        name: "moving_children",
        setup: "ALTER TABLE children ADD FOREIGN KEY (parent) REFERENCES parents ON DELETE CASCADE",
        handlers: FAMILY,
        model: FAMILY_MODEL,
    },
    Scene {
        name: "patches",
        setup: "",
        handlers: "
- { name: p, types: [Put, Patch], upsert: SCHEMA.parents, key: [id], newest_by: [version],
    values: { id: $.id, version: $.version, a: $.a, b: { from: $.b, absent: keep } } }",
        model: "
    IF e.type <> 'Delete' THEN
        INSERT INTO parents AS p (id, version, a, b) VALUES (e.id, e.version, e.a, e.b)
        ON CONFLICT (id) DO UPDATE SET version = e.version, a = e.a, b = coalesce(e.b, p.b) WHERE p.version < e.version;
    END IF;",
    },
    Scene {
        name: "upsert_and_update",
        setup: COUNT_WRITES,
        handlers: "UNRANKED
- { name: u, types: [Patch], update: SCHEMA.parents, key: [id], values: { id: $.id, b: $.a } }",
        model: "UNRANKED
    IF e.type = 'Patch' THEN
        UPDATE parents SET b = e.a WHERE id = e.id;
        IF NOT FOUND THEN RAISE 'no row'; END IF;
    END IF;",
    },
    Scene {
        name: "key_from_a_sequence",
        setup: "CREATE SEQUENCE numbers",
        handlers: "
- { name: c, upsert: SCHEMA.children, key: [id, line], values: { id: { sql: \"nextval('SCHEMA.numbers')\" }, line: $.line, a: $.a } }",
        model: "INSERT INTO children (id, line, a) VALUES (nextval('numbers'), e.line, e.a);",
    },
    Scene {
        name: "key_from_a_table",
        setup: "",
        handlers: "UNRANKED
- { name: c, types: [Patch], upsert: SCHEMA.children, key: [id, line], values: { line: $.line, parent: $.parent,
    id: { sql: 'coalesce((SELECT p.a FROM SCHEMA.parents p WHERE p.id = :parent), -1)' } } }",
        model: "UNRANKED
    IF e.type = 'Patch' THEN
        INSERT INTO children VALUES (coalesce((SELECT a FROM parents WHERE id = e.parent), -1), e.line, e.parent)
        ON CONFLICT (id, line) DO UPDATE SET parent = e.parent;
    END IF;",
    },
    Scene {
        name: "default_from_a_table",
        setup: "CREATE FUNCTION total() RETURNS int LANGUAGE sql STABLE AS 'SELECT sum(a) FROM SCHEMA.parents';
                CREATE FUNCTION outer_total() RETURNS int LANGUAGE sql STABLE AS 'SELECT SCHEMA.total()';
                ALTER TABLE children ADD total int DEFAULT outer_total()",
        handlers: FAMILY,
        model: FAMILY_MODEL,
    },
    Scene {
        name: "types",
        setup: "CREATE DOMAIN odd AS int CHECK (VALUE % 7 <> 0); CREATE TYPE few AS ENUM ('0', '1');
                ALTER TABLE parents ADD short varchar(1), ADD small numeric(3, 1), ADD odd odd, ADD few few, ADD ratio int NOT NULL",
        handlers: "
- { name: p, upsert: SCHEMA.parents, key: [id], newest_by: [version],
    values: { id: $.id, version: $.version, short: $.parent, small: $.a, odd: $.version, few: $.line, ratio: { sql: '10 / nullif(:id - 1, 1)' } } }",
        model: "
    INSERT INTO parents AS p (id, version, short, small, odd, few, ratio)
    VALUES (e.id, e.version, e.parent, e.a, e.version, e.line::text::few, 10 / nullif(e.id - 1, 1))
    ON CONFLICT (id) DO UPDATE SET (version, short, small, odd, few) = (e.version, e.parent, e.a, e.version, excluded.few)
    WHERE p.version < e.version;",
    },
    Scene {
        name: "deleted_versions",
        setup: "",
        handlers: RANKED,
        model: RANKED_MODEL,
    },
    Scene {
        name: "ranked_children",
        setup: "ALTER TABLE children ADD version int, ADD FOREIGN KEY (parent) REFERENCES parents",
        handlers: RANKED_CHILDREN,
        model: RANKED_CHILDREN_MODEL,
    },
    Scene {
        name: "deferred_foreign_key",
        setup: "ALTER TABLE children ADD version int, ADD FOREIGN KEY (parent) REFERENCES parents INITIALLY DEFERRED",
        handlers: RANKED_CHILDREN,
        model: RANKED_CHILDREN_MODEL,
    },
    Scene {
        name: "two_halves",
        setup: "ALTER TABLE parents ADD b_version int",
        handlers: "
- { name: a, types: [Put], upsert: SCHEMA.parents, key: [id], newest_by: [version], values: { id: $.id, version: $.version, a: $.a } }
- { name: b, types: [Patch], upsert: SCHEMA.parents, key: [id], newest_by: [b_version], values: { id: $.id, b_version: $.version, b: $.a } }",
        model: "
    IF e.type = 'Put' THEN
        INSERT INTO parents AS p (id, version, a) VALUES (e.id, e.version, e.a)
        ON CONFLICT (id) DO UPDATE SET version = e.version, a = e.a WHERE coalesce(p.version, -1) < e.version;
    ELSIF e.type = 'Patch' THEN
        INSERT INTO parents AS p (id, b_version, b) VALUES (e.id, e.version, e.a)
        ON CONFLICT (id) DO UPDATE SET b_version = e.version, b = e.a WHERE coalesce(p.b_version, -1) < e.version;
    END IF;",
    },
    Scene {
        name: "ranked_update",
        setup: "",
        handlers: "
- { name: p, types: [Delete], upsert: SCHEMA.parents, key: [id], values: { id: $.id, b: $.a } }
- { name: u, types: [Put, Patch], update: SCHEMA.parents, key: [id], newest_by: [version], values: { id: $.id, version: $.version, a: $.a } }",
        model: "
    IF e.type = 'Delete' THEN
        INSERT INTO parents (id, b) VALUES (e.id, e.a) ON CONFLICT (id) DO UPDATE SET b = e.a;
    ELSIF NOT EXISTS (SELECT FROM parents WHERE id = e.id) THEN RAISE 'no row';
    ELSE UPDATE parents SET version = e.version, a = e.a WHERE id = e.id AND coalesce(version, -1) < e.version;
    END IF;",
    },
    Scene {
        name: "ranked_replace",
        setup: "ALTER TABLE children ADD FOREIGN KEY (id) REFERENCES parents, ADD CHECK (a % 9 <> 0)",
        handlers: "
- { name: p, types: [Delete], upsert: SCHEMA.parents, key: [id], values: { id: $.id, b: $.a } }
- { name: c, types: [Put, Patch], replace: SCHEMA.children, for_each: $.lines, key: [id], newest_by: [version],
    values: { id: $.id, version: { from: $.version, type: int, store: false }, line: item, a: $.a } }",
        model: "
    IF e.type = 'Delete' THEN
        INSERT INTO parents (id, b) VALUES (e.id, e.a) ON CONFLICT (id) DO UPDATE SET b = e.a;
    ELSIF e.version > coalesce((SELECT version FROM markers WHERE id = e.id), -1) THEN
        DELETE FROM children WHERE id = e.id;
        INSERT INTO children (id, line, a) SELECT e.id, unnest(e.lines), e.a;
        INSERT INTO markers VALUES (e.id, e.version) ON CONFLICT (id) DO UPDATE SET version = e.version;
    END IF;",
    },
    Scene {
        name: "once_per_and_expect_rows",
        setup: "",
        handlers: "
- { name: open, types: [Put], once_per: [id], values: { id: $.id, a: $.a }, sql: 'INSERT INTO SCHEMA.parents (id, a, b) VALUES (:id, :a % 3 + 12, 2)' }
- { name: spend, types: [Patch, Delete], values: { id: $.id },
    sql: [{ run: 'UPDATE SCHEMA.parents SET b = b - 1 WHERE id = :id AND b > 0 RETURNING b', expect_rows: 1 }] }",
        model: "
    IF e.type = 'Put' THEN
        INSERT INTO parents (id, a, b) SELECT e.id, e.a % 3 + 12, 2 WHERE NOT EXISTS (SELECT FROM parents WHERE id = e.id);
    ELSE
        UPDATE parents SET b = b - 1 WHERE id = e.id AND b > 0;
        IF NOT FOUND THEN RAISE 'no row'; END IF;
    END IF;",
    },
    Scene {
        name: "upsert_and_sql",
        setup: "",
        handlers: "UNRANKED
- { name: copy, types: [Put, Patch], values: { parent: $.parent }, sql: 'INSERT INTO SCHEMA.log (id, a) SELECT id, a FROM SCHEMA.parents WHERE id = :parent' }
- { name: sum, types: [Patch], values: { id: $.id, a: $.a },
    sql: 'INSERT INTO SCHEMA.children AS c (id, line, a) VALUES (:id, 0, :a) ON CONFLICT (id, line) DO UPDATE SET a = (c.a * 3 + excluded.a) % 1000' }",
        model: "UNRANKED
    IF e.type <> 'Delete' THEN
        INSERT INTO log (id, a) SELECT id, a FROM parents WHERE id = e.parent;
    END IF;
    IF e.type = 'Patch' THEN
        INSERT INTO children AS c (id, line, a) VALUES (e.id, 0, e.a) ON CONFLICT (id, line) DO UPDATE SET a = (c.a * 3 + e.a) % 1000;
    END IF;",
    },
];

const SOURCE: &str = "
sources: [{ name: s, kafka: { topics: [t] }, event: { id: $.number, type: $.type } }]
breaker: false
handlers:";

fn events(random: &mut Rng) -> Vec<Value> {
    let mut versions: Vec<u32> = (0..random.u32(20..150)).collect();
    random.shuffle(&mut versions);
    let keys = random.u8(2..25);
    let amounts = [20, 200, 100_000][random.usize(..3)];
    let event = |(number, version): (usize, u32)| {
        let mut event = json!({
            "number": number,
            "type": (["Put", "Put", "Put", "Patch", "Patch", "Delete"][random.usize(..6)]),
            "id": random.u8(..keys),
            "parent": random.u8(..keys),
            "line": random.u8(..3),
            "version": version,
            "a": random.u32(..amounts),
            "lines": (0..random.u8(..4)).map(|_| random.u8(..9)).collect::<Vec<_>>(),
        });
        if random.bool() {
            event["b"] = random.u8(..).into();
        }
        event
    };
    versions.into_iter().enumerate().map(event).collect()
}

fn create(database: &Database, schema: &str, setup: &str) {
    let sql = format!("CREATE SCHEMA {schema}; SET search_path = {schema}; {TABLES}; {setup}");
    database.run(&sql.replace("SCHEMA.", &format!("{schema}.")));
}

/// Runs the `model` in the schema that was created last.
fn run_model(database: &Database, model: &str, events: &[Value]) {
    let model = model.replace("UNRANKED", UNRANKED_MODEL);
    let events = json!(events);
    database.run(&format!(
        "DO $do$ DECLARE e record; BEGIN
             FOR e IN SELECT * FROM json_to_recordset('{events}')
                 AS (number int, type text, id int, parent int, line int, version int, a int, b int, lines int[])
             LOOP
                 BEGIN {model}
                 EXCEPTION WHEN integrity_constraint_violation OR data_exception OR raise_exception THEN
                     INSERT INTO failed VALUES (e.number);
                 END;
             END LOOP;
         END $do$"
    ));
}

fn deliver(rig: &mut Rig, records: Vec<(Option<String>, String)>, random: &mut Rng) {
    let largest = [5, 40, 1000][random.usize(..3)];
    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        let batch = records.by_ref().take(random.usize(1..=largest));
        rig.apply_keyed(batch).unwrap();
    }
}

fn without_keys(events: &[Value]) -> Vec<(Option<String>, String)> {
    let record = |event: &Value| (None, event.to_string());
    events.iter().map(record).collect()
}

fn parked(database: &Database, pipeline: &str) -> Vec<String> {
    database.rows(&format!(
        "SELECT \"offset\" FROM counterfoil.inbox WHERE pipeline = '{pipeline}' ORDER BY 1"
    ))
}

fn assert_same_rows(database: &Database, name: &str) {
    for query in ROWS {
        let rows = |schema: &str| database.rows(&query.replace("SCHEMA", schema));
        let model = format!("{name}_model");
        assert_eq!(rows(name), rows(&model), "{name}: {query}");
    }
}

fn assert_same_failures(database: &Database, name: &str) {
    let failed = database.rows(&format!("SELECT * FROM {name}_model.failed ORDER BY 1"));
    assert_eq!(parked(database, name), failed, "{name}: the failures");
}

fn check_scenes(seeds: std::ops::Range<u64>) {
    let database = Database::new();
    for (seed, scene) in seeds.flat_map(|seed| SCENES.iter().map(move |scene| (seed, scene))) {
        let mut random = Rng::with_seed(seed);
        let events = events(&mut random);
        let name = format!("{}_{seed}", scene.name);
        create(&database, &format!("{name}_model"), scene.setup);
        run_model(&database, scene.model, &events);

        create(&database, &name, scene.setup);
        let handlers = scene.handlers.replace("UNRANKED", UNRANKED);
        let file = format!("{SOURCE}{}", handlers.replace("SCHEMA", &name));
        let mut rig = Rig::new(&database, &name, &file);
        deliver(&mut rig, without_keys(&events), &mut random);

        assert_same_failures(&database, &name);
        assert_same_rows(&database, &name);
    }
}

#[test]
fn ends_as_one_event_at_a_time_would() {
    check_scenes(0..1);
}

#[test]
#[ignore = "slow"]
fn ends_as_one_event_at_a_time_would_for_many_more_seeds() {
    check_scenes(1..24);
}

/// Which event meets the index depends on the order, and a rank makes any order right. So the model
/// has no index, and is given the events that the engine did not park.
#[test]
fn a_ranked_row_with_a_second_unique_index_is_the_newest_that_was_not_parked() {
    let database = Database::new();
    let mut collisions = 0;
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let events = events(&mut random);
        let name = format!("ranked_{seed}");
        create(&database, &name, "CREATE UNIQUE INDEX ON parents (a)");
        let file = format!("{SOURCE}{}", RANKED.replace("SCHEMA", &name));
        let mut rig = Rig::new(&database, &name, &file);
        deliver(&mut rig, without_keys(&events), &mut random);

        let parked = parked(&database, &name);
        let is_parked = |event: &Value| parked.contains(&event["number"].to_string());
        let (failed, applied): (Vec<_>, Vec<_>) = events.iter().cloned().partition(is_parked);
        for event in failed.iter().filter(|event| event["a"] != 13) {
            let collides = |other: &Value| other["a"] == event["a"] && other["id"] != event["id"];
            assert!(events.iter().any(collides), "{name}: {event} was parked");
            collisions += 1;
        }
        create(&database, &format!("{name}_model"), "");
        run_model(&database, RANKED_MODEL, &applied);
        assert_same_rows(&database, &name);
    }
    assert!(collisions > 0, "no seed has met the index");
}

#[test]
fn a_mirror_ends_as_one_change_at_a_time_would() {
    let database = Database::new();
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let mut events = events(&mut random);
        // A mirror waits before a row that its table refuses.
        events.retain(|event| event["type"] != "Patch" && event["a"] != 13);
        let name = format!("mirror_{seed}");
        let setup = if seed % 2 == 0 { COUNT_WRITES } else { "" };
        create(&database, &format!("{name}_model"), setup);
        run_model(&database, UNRANKED_MODEL, &events);

        create(&database, &name, setup);
        let file = format!(
            "sources: [{{ name: s, kafka: {{ topics: [t] }}, format: debezium }}]
handlers: [{{ name: m, columns: all, upsert: {name}.* }}]"
        );
        let mut rig = Rig::new(&database, &name, &file);
        deliver(&mut rig, events.iter().map(change).collect(), &mut random);

        assert_same_failures(&database, &name);
        assert_same_rows(&database, &name);
    }
}

/// The event as Debezium would send it, with its key.
fn change(event: &Value) -> (Option<String>, String) {
    let key = json!({ "id": event["id"] });
    let lsn = 1000 + event["number"].as_u64().unwrap();
    let source = json!({
        "connector": "postgresql", "name": "shop", "db": "shop", "schema": "public", "table": "parents",
        "lsn": lsn, "txId": lsn, "sequence": format!("[\"{}\",\"{lsn}\"]", lsn - 1), "ts_ms": 0,
    });
    let row = json!({ "id": event["id"], "a": event["a"] });
    let body = match event["type"] == "Delete" {
        true => json!({ "op": "d", "before": key, "after": null, "source": source }),
        false => json!({ "op": "u", "before": null, "after": row, "source": source }),
    };
    (Some(key.to_string()), body.to_string())
}
