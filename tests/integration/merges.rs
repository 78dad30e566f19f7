//! Merges, as an operator meets them. The engine's own tests show that any order ends alike.

use serde_json::{Value, json};

use crate::world::{Pipeline, World, column, run};

const TABLES: &str = "
    CREATE TABLE account (
        id int PRIMARY KEY, version int, name text NOT NULL, city text,
        balance smallint, score float8, first_city text, gone boolean
    );
    CREATE TABLE log (place serial, text text);
    CREATE TABLE person (id int PRIMARY KEY, ref text)";

const PER_ROW: &str = "
  - name: account
    upsert: account
    key: [id]
    newest_by: [version]
    values:
      id: $.key
      version: $.version
      name: { from: $.name, absent: keep }
      city: { from: $.city, absent: keep }";

const PER_COLUMN: &str = "\n    ranks: per_column";
const BALANCE: &str = "\n      balance: { from: $.amount, optional: true, merge: sum }";
const ACCOUNTS: &str = "SELECT id, version, name, city, balance FROM account ORDER BY 1";

fn world() -> World {
    let world = World::new(1);
    world.db.run(TABLES);
    world
}

fn verdict(world: &World, handlers: &str) -> Value {
    let checked = world.command(&["check"], &world.pipeline(handlers), &[]);
    checked.json()[0]["order"][0].clone()
}

#[test]
fn check_says_what_depends_on_order_and_its_cure_works() {
    let world = world();
    let patches = verdict(&world, PER_ROW);
    assert_eq!(patches["depends_on_order"], true);
    assert_eq!(patches["because"][0]["fix"], "set `ranks: per_column`");
    let cured = format!("{PER_ROW}{BALANCE}{PER_COLUMN}");
    assert_eq!(verdict(&world, &cured)["depends_on_order"], false);
    let printed = run(&["check", &world.write(&world.pipeline(&cured))]).stdout;
    assert!(
        printed.contains("The result of account is the same in any order\n"),
        "{printed}"
    );

    world.db.run("ALTER TABLE account ADD CHECK (balance >= 0)");
    let cause = &verdict(&world, &cured)["because"][0]["cause"];
    assert!(
        cause
            .to_string()
            .contains("a constraint on the merged column `balance`"),
        "{cause}"
    );
}

#[test]
fn check_refuses_a_merge_that_does_not_fit() {
    let world = world();
    let deletes = "\n    delete_when: { $.deleted: true }";
    for (addition, cause, fix) in [
        (
            "\n      score: { from: $.x, merge: sum }",
            "a sum of floats",
            "make the column numeric",
        ),
        (
            "\n      first_city: { from: $.x, merge: sum }",
            "only numbers and intervals add up",
            "choose another `merge`",
        ),
        (
            "\n      first_city: { from: $.x, merge: union }",
            "it is no array",
            "make the column an array",
        ),
        (
            &format!("{BALANCE}{deletes}"),
            "cannot be undone in any order",
            "use `soft_delete`",
        ),
        (
            &format!("{deletes}\n    soft_delete: first_city"),
            "cannot mark a row as deleted",
            "make it a boolean",
        ),
    ] {
        let file = world.write(&world.pipeline(&format!("{PER_ROW}{addition}")));
        run(&["check", &file]).assert_fails(2, &[".yaml:", cause, fix]);
    }
    assert_eq!(
        verdict(
            &world,
            &format!("{PER_ROW}{BALANCE}{deletes}\n    soft_delete: gone")
        )["handler"],
        "account"
    );
}

#[test]
fn status_counts_partial_rows_and_explain_names_the_columns() {
    let world = world();
    let pipeline = world.pipeline(&format!("{PER_ROW}{BALANCE}{PER_COLUMN}"));
    let partial_rows =
        || world.command(&["status"], &pipeline, &[]).json()[0]["partial_rows"].clone();
    let columns = |id| {
        world.command(&["explain"], &pipeline, &[id]).json()[0]["receipts"][0]["columns"]["account"]
            .clone()
    };

    world.send(&[json!({ "id": "late", "key": 1, "version": 2, "city": "Oslo", "amount": 5 })]);
    world.drain(&pipeline);
    assert_eq!(world.db.rows(ACCOUNTS), [""; 0]);
    assert_eq!(
        (&partial_rows()[0]["table"], &partial_rows()[0]["rows"]),
        (&json!("public.account"), &json!(1))
    );
    assert_eq!(columns("late")["kept_until_row_exists"], true);

    world.send(&[
        json!({ "id": "early", "key": 1, "version": 1, "name": "a", "city": "Rome", "amount": 2 }),
    ]);
    world.drain(&pipeline);
    assert_eq!(world.db.rows(ACCOUNTS), ["1|2|a|Oslo|7"]);
    assert_eq!(partial_rows(), json!([]));
    assert_eq!(
        columns("early"),
        json!({ "won": ["name"], "lost": ["version", "city"], "merged": ["balance"] })
    );
    let printed = run(&["explain", &world.write(&pipeline), "early"]).stdout;
    assert!(printed.contains("account lost version, city"), "{printed}");
}

#[test]
fn a_sum_that_overflows_fails_only_its_own_event() {
    // Without a name the row cannot be made, and the sum waits in the ledger.
    for name_comes_at in [0, 59] {
        let world = world();
        let pipeline = world.pipeline(&format!("{PER_ROW}{BALANCE}{PER_COLUMN}"));
        let event = |id: i64| {
            let amount = if [20, 40].contains(&id) { 30_000 } else { 1 };
            let mut event = json!({ "id": id, "key": 1, "version": id, "amount": amount });
            if id == name_comes_at {
                event["name"] = json!("a");
            }
            event
        };
        world.send(&(0..60).map(event).collect::<Vec<_>>());
        world.drain(&pipeline);
        assert_eq!(world.db.rows(ACCOUNTS), ["1|59|a|NULL|30058"]);
        assert_eq!(column(&world.failures(&pipeline), "event_id"), ["40"]);
    }
}

#[test]
#[ignore = "slow"]
fn a_live_table_can_change_its_way_of_ranking_and_gain_merges() {
    for rank in ["$.version", "{ from: $.version, type: int, store: false }"] {
        let world = world();
        let per_row = PER_ROW.replace("$.version", rank);
        let first_city = "\n      first_city: { from: $.city, absent: keep, merge: oldest }";
        let per_column = format!("{per_row}{BALANCE}{first_city}{PER_COLUMN}");
        let row_after = |handlers: &str, event: Value| {
            world.send(&[event]);
            world.drain(&world.pipeline(handlers));
            world
                .db
                .rows("SELECT name, city, balance, first_city FROM account")
                .remove(0)
        };
        row_after(
            &per_row,
            json!({ "id": 1, "key": 1, "version": 5, "name": "five", "city": "five" }),
        );
        world
            .db
            .run("UPDATE account SET balance = 100, first_city = 'before'");

        let older =
            json!({ "id": 2, "key": 1, "version": 4, "name": "four", "city": "four", "amount": 1 });
        assert_eq!(row_after(&per_column, older), "five|five|101|before");
        let newer = json!({ "id": 3, "key": 1, "version": 8, "city": "eight" });
        assert_eq!(row_after(&per_column, newer), "five|eight|101|before");
        let between = json!({ "id": 4, "key": 1, "version": 6, "name": "six", "city": "six" });
        assert_eq!(row_after(&per_column, between), "six|eight|101|before");

        let late = json!({ "id": 5, "key": 1, "version": 7, "name": "seven", "city": "seven" });
        assert_eq!(row_after(&per_row, late), "six|eight|101|before");
        row_after(
            &per_row,
            json!({ "id": 6, "key": 1, "version": 10, "name": "ten", "city": "ten" }),
        );
        let late = json!({ "id": 7, "key": 1, "version": 9, "name": "nine" });
        assert_eq!(row_after(&per_column, late), "ten|ten|101|before");
    }
}

#[test]
fn retention_keeps_the_values_of_a_partial_row() {
    let world = world();
    let pipeline = Pipeline {
        event: "id: $.id, time: $.time",
        settings: "retention: { guards: 30d }",
        ..world.pipeline(&format!("{PER_ROW}{PER_COLUMN}"))
    };
    let now = jiff::Timestamp::now().to_string();
    world.send(&[
        json!({ "id": 1, "time": now, "key": 1, "version": 2, "city": "Oslo" }),
        json!({ "id": 2, "time": now, "key": 2, "version": 1, "name": "whole" }),
    ]);
    world.drain(&pipeline);
    world
        .db
        .run("UPDATE counterfoil.guard SET as_of = now() - interval '1 year'");
    let pruned = world.command(&["prune"], &pipeline, &["--yes"]);
    assert_eq!(pruned.code, Some(0), "{}", pruned.stderr);
    assert_eq!(world.db.number("SELECT count(*) FROM counterfoil.guard"), 1);

    world.send(&[
        json!({ "id": 3, "time": now, "key": 1, "version": 1, "name": "a", "city": "Rome" }),
    ]);
    world.drain(&pipeline);
    assert_eq!(
        world.db.rows(ACCOUNTS),
        ["1|2|a|Oslo|NULL", "2|1|whole|NULL|NULL"]
    );
}

#[test]
fn insert_keeps_arrival_order_and_parks_only_what_is_refused() {
    let world = world();
    world.db.run("ALTER TABLE log ADD CHECK (text <> '70')");
    let pipeline = world.pipeline("\n  - { name: log, insert: log, values: { text: $.id } }");
    let ids: Vec<i64> = (0..100).rev().collect();
    world.send(
        &ids.iter()
            .chain(&ids)
            .map(|id| json!({ "id": id }))
            .collect::<Vec<_>>(),
    );
    world.drain(&pipeline);
    let expected: Vec<String> = ids
        .iter()
        .filter(|&&id| id != 70)
        .map(i64::to_string)
        .collect();
    assert_eq!(
        world.db.rows("SELECT text FROM log ORDER BY place"),
        expected
    );
    assert_eq!(column(&world.failures(&pipeline), "event_id"), ["70"]);
}

#[test]
fn a_lookup_sees_the_writes_before_it_and_none_after() {
    let world = world();
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(
            "
  - { name: person, types: [person], upsert: person, key: [id], values: { id: $.key, ref: $.ref } }
  - name: log
    types: [use]
    insert: log
    values:
      ref: { from: $.ref, store: false }
      text: { lookup: 'SELECT id FROM person WHERE ref = :ref', optional: true }",
        )
    };
    let steps = [
        ("use", 0, "a"),
        ("person", 1, "a"),
        ("use", 0, "a"),
        ("person", 1, "b"),
        ("person", 2, "a"),
        ("use", 0, "a"),
        ("person", 3, "a"),
        ("use", 0, "a"),
    ];
    let event =
        |(id, (kind, key, name))| json!({ "id": id, "type": kind, "key": key, "ref": name });
    world.send(&steps.into_iter().enumerate().map(event).collect::<Vec<_>>());
    world.drain(&pipeline);
    assert_eq!(
        world.db.rows("SELECT text FROM log ORDER BY place"),
        ["NULL", "1", "2"]
    );
    let failures = world.failures(&pipeline);
    assert_eq!(column(&failures, "event_id"), ["7"]);
    assert!(
        column(&failures, "message")[0].contains("finds several rows"),
        "{failures:?}"
    );
}

#[test]
fn totals_of_one_row_do_not_depend_on_which_handler_makes_it() {
    let handlers = "
  - { name: add, types: [add], upsert: score, key: [id], values: { id: $.key, total: { from: $.n, merge: sum } } }
  - { name: least, types: [least], upsert: score, key: [id], values: { id: $.key, least: { from: $.n, merge: min } } }";
    let world = world();
    world.db.run("CREATE TABLE score (id int PRIMARY KEY, total int NOT NULL DEFAULT 0, least int NOT NULL DEFAULT 0, name text)");
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        settings: "batch: { max_events: 1 }",
        ..world.pipeline(handlers)
    };
    let mut steps = [("add", Some(5)), ("least", None), ("least", Some(7))];
    for key in 0..3 {
        steps.rotate_left(1);
        let event = |(place, (kind, n))| json!({ "id": format!("{key}-{place}"), "type": kind, "key": key, "n": n });
        world.send(&steps.into_iter().enumerate().map(event).collect::<Vec<_>>());
    }
    world.drain(&pipeline);
    assert_eq!(world.db.rows("SELECT total, least FROM score"), ["5|7"; 3]);
    assert_eq!(world.parked(), 0);

    let plain =
        "\n  - { name: name, upsert: score, key: [id], values: { id: $.key, name: $.name } }";
    let with_plain = Pipeline {
        handlers: format!("{handlers}{plain}"),
        ..pipeline
    };
    run(&["check", &world.write(&with_plain)])
        .assert_fails(2, &["the default of `least`", "drop that column's default"]);
}

#[test]
fn what_cannot_heed_a_remembered_delete_says_so() {
    let world = world();
    let hard = format!("{PER_ROW}\n    delete_when: {{ $.deleted: true }}");
    let soft = world.pipeline(&format!("{hard}\n    soft_delete: gone"));
    world.send(&[json!({ "id": 1, "key": 1, "version": 5, "deleted": true })]);
    world.drain(&soft);
    assert!(!world.warnings(&soft).contains("partial rows"));
    assert!(
        world
            .warnings(&world.pipeline(&hard))
            .contains("1 partial rows of public.account")
    );

    let query = "SELECT 2 AS id, 5 AS version";
    let imported = world.command(
        &["import"],
        &soft,
        &["--handler", "account", "--deleted", "--sql", query],
    );
    imported.assert_fails(
        2,
        &["writes its deletes into its rows", "counterfoil ingest"],
    );
}

#[test]
fn lists_that_share_a_guard_heed_each_other_and_a_handler_of_their_parent() {
    let list = |name: &str| {
        format!(
            "
  - name: {name}
    types: [{name}]
    upsert: line
    for_each: $.lines
    key: [parent, line]
    newest_by: [version]
    guard: lines
    values: {{ parent: $.key, line: item, text: $.id, version: {{ from: $.version, type: int, store: false }} }}"
        )
    };
    let clear = "
  - name: clear
    types: [clear]
    key: [parent]
    newest_by: [version]
    guard: lines
    values: { parent: $.key, version: { from: $.version, type: int } }
    sql: DELETE FROM line WHERE parent = :parent";
    for (third, expected) in [("", &["1|new", "2|old"][..]), (clear, &["1|new"])] {
        let world = world();
        world
            .db
            .run("CREATE TABLE line (parent int, line int, text text, PRIMARY KEY (parent, line))");
        world.send(&[
            json!({ "id": "new", "type": "one", "key": 1, "version": 5, "lines": [1] }),
            json!({ "id": "old", "type": "other", "key": 1, "version": 4, "lines": [1, 2] }),
            json!({ "id": "older", "type": "clear", "key": 1, "version": 3 }),
        ]);
        world.drain(&Pipeline {
            event: "id: $.id, type: $.type",
            ..world.pipeline(&[list("one"), list("other"), third.to_owned()].concat())
        });
        assert_eq!(
            world.db.rows("SELECT line, text FROM line ORDER BY 1"),
            expected
        );
    }
}
