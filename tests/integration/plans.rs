//! `check --plan`, and what it advises.

use serde_json::Value;

use crate::world::{ADD, KEEP, Pipeline, World, column, events, run};

const LOG_VERSIONS: &str = "
    CREATE TABLE versions (key int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO versions VALUES (NEW.key); RETURN NEW; END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE ON state FOR EACH ROW EXECUTE FUNCTION note()";

const TOUCH: &str = "
    ALTER TABLE state ADD updated_at timestamptz;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.updated_at := now(); RETURN NEW; END $$;
    CREATE TRIGGER touch BEFORE UPDATE ON state FOR EACH ROW EXECUTE FUNCTION touch()";

fn plan(world: &World, pipeline: &Pipeline) -> Vec<Value> {
    let checked = world.command(&["check"], pipeline, &["--plan"]);
    assert_eq!(checked.code, Some(0), "{}", checked.stderr);
    checked.json()[0]["plan"].as_array().unwrap().clone()
}

#[test]
fn an_sql_handler_does_not_slow_the_upsert_beside_it() {
    let world = World::new(1);
    let pipeline = world.pipeline(&format!("{KEEP}{ADD}"));
    assert_eq!(column(&plan(&world, &pipeline), "runs"), ["folded", "loop"]);

    let unasked = world.command(&["check"], &pipeline, &[]);
    assert_eq!(unasked.json()[0].get("plan"), None);
}

#[test]
fn the_plan_names_a_trigger_and_its_advice_works() {
    let world = World::new(1);
    world.db.run(TOUCH);
    let pipeline = world.pipeline(KEEP);
    assert_eq!(column(&plan(&world, &pipeline), "runs"), ["waves"]);
    let printed = run(&["check", &world.write(&pipeline), "--plan"]).stdout;
    assert!(printed.contains("see each version"), "{printed}");
    assert!(printed.contains("faster: set `fold: true`"), "{printed}");

    let folding = world.pipeline(&format!("{KEEP}\n    fold: true"));
    assert_eq!(column(&plan(&world, &folding), "runs"), ["folded"]);
}

#[test]
fn triggers_see_each_version_unless_the_handler_folds() {
    for (setting, sees_all) in [("", true), ("\n    fold: true", false)] {
        let world = World::new(1);
        world.db.run(LOG_VERSIONS);
        world.topic.send(events(0..200));
        world.drain(&world.pipeline(&format!("{KEEP}{setting}")));
        let seen = world.db.number("SELECT count(*) FROM versions");
        assert_eq!(seen == 200, sees_all, "{seen} versions");
        assert_eq!(world.db.number("SELECT min(version) FROM state"), 190);
    }
}

#[test]
fn only_a_whole_row_can_fold() {
    let world = World::new(1);
    let pipeline = world.pipeline(&format!("{ADD}\n    fold: true"));
    world
        .command(&["check"], &pipeline, &[])
        .assert_fails(2, &["`fold` needs `upsert`, `update` or `replace`"]);
}

#[test]
fn a_computed_key_or_a_default_costs_order_only_if_it_could_change() {
    let world = World::new(1);
    world.db.run(
        "CREATE FUNCTION stamp() RETURNS float8 LANGUAGE sql AS 'SELECT extract(epoch FROM clock_timestamp())';
         ALTER TABLE state ADD stamped float8 DEFAULT stamp()",
    );
    for (key, runs) in [
        ("abs(:amount)", "folded"),
        ("(SELECT max(t.key) FROM total t)", "folded"),
        ("(SELECT max(s.key) FROM state s)", "one_at_a_time"),
        ("random() * 1000", "one_at_a_time"),
    ] {
        let handler = KEEP.replace("key: $.key", &format!("key: {{ sql: '{key}' }}"));
        let plan = plan(&world, &world.pipeline(&handler));
        assert_eq!(column(&plan, "runs"), [runs], "{key}");
    }
}
