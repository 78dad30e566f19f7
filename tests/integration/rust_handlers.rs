//! Handlers written in Rust, tried with Postgres alone.

use counterfoil::{App, Error, Event, Message, Outcome, Transaction};
use serde::Deserialize;
use serde_json::json;

use crate::support::database::Database;
use crate::world::{TABLES, run};

const PIPELINE: &str = "name: trial
database: { url: '${DATABASE_URL}' }
kafka: { brokers: unused }
sources: [{ name: main, kafka: { topics: [unused] }, event: { id: $.id, tenant: header.tenant } }]
handlers:
  - { name: before, sql: 'INSERT INTO total AS t VALUES (0, 1) ON CONFLICT (key) DO UPDATE SET amount = t.amount + 1' }
  - { name: act, rust: act, values: { id: $.id, request: { from: $.request, default: 0 } }, once_per: [id, request] }
destinations: [{ name: out, http: { url: 'http://127.0.0.1:9' } }]";

#[derive(Deserialize)]
struct Order {
    then: String,
}

async fn act(event: Event<Order>, transaction: Transaction<'_>) -> Result<(), Error> {
    let seen: i64 = transaction
        .query("SELECT amount FROM total WHERE key = $1", &[&0])
        .await?[0]
        .try_get(0)?;
    transaction
        .emit(
            Message::new("out", "Seen", &seen)
                .key(&event.id)
                .header("x", "y"),
        )
        .await?;
    transaction
        .emit(Message::new("out", "Again", &event.tenant))
        .await?;
    match &*event.body.then {
        "succeed" => Ok(()),
        "retry" => Err(Error::retry("not yet")),
        "reject" => Err(Error::reject("never")),
        "panic" => panic!("boom"),
        "mistype" => transaction
            .execute("SELECT $1::int", &[&"text"])
            .await
            .map(drop),
        "abandon" => Ok(_ =
            futures_util::FutureExt::now_or_never(transaction.execute("SELECT pg_sleep(2)", &[]))),
        "swallow" => transaction
            .execute("INSERT INTO state VALUES (1, 1, -1)", &[])
            .await
            .map(drop)
            .or(Ok(())),
        sql => transaction.execute(sql, &[]).await.map(drop),
    }
}

#[test]
fn a_handler_shares_the_transaction_and_its_result_decides_the_event() {
    let database = Database::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    database.run(TABLES);
    std::fs::write(&file, PIPELINE).unwrap();
    let cases = [
        (1, "succeed", "Applied"),
        (1, "succeed", "Duplicate"),
        (1, "reject", "Conflict"),
        (2, "retry", "Waiting(\"not yet"),
        (3, "reject", "Dead(\"never"),
        (4, "panic", "Dead(\"the handler panicked: boom"),
        (5, "abandon", "Dead(\"the handler returned without waiting"),
        (6, "swallow", "Dead(\"new row for relation"),
        (7, "/* $1 */ ; commit", "Dead(\"a handler cannot run COMMIT"),
        (8, "DO $$ BEGIN RAISE 'no'; END $$", "Dead(\"no"),
        (9, "succeed", "Applied"),
    ];
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut trial = App::new().handler("act", act).trial(&file, &[("DATABASE_URL", &database.url)]).await.unwrap();
        let mut apply = async |body: serde_json::Value| trial.apply("main", &[("tenant", "a")], body.to_string()).await;
        for (id, then, expected) in cases {
            let outcome = format!("{:?}", apply(json!({ "id": id, "then": then })).await.unwrap());
            assert!(outcome.starts_with(expected), "{then}: {outcome}");
        }
        assert!(
            matches!(apply(json!({ "id": 10 })).await, Ok(Outcome::Dead(why)) if why.contains("missing field `then`"))
        );
        // These are no event's fault.
        for (then, said) in [("TABLE nowhere", "42P01"), ("SELEKT", "42601"), ("mistype", "error serializing")] {
            assert!(apply(json!({ "id": 11, "then": then })).await.unwrap_err().to_string().contains(said), "{then}");
        }
    });
    assert_eq!(
        database.rows("SELECT type, body, key, headers, tenant, causation FROM counterfoil.message ORDER BY number"),
        [
            r#"Seen|1|1|{"x": "y"}|a|1"#,
            r#"Again|"a"|NULL|NULL|a|1"#,
            r#"Seen|2|9|{"x": "y"}|a|9"#,
            r#"Again|"a"|NULL|NULL|a|9"#
        ]
    );

    std::fs::write(&file, PIPELINE.replace("${DATABASE_URL}", &database.url)).unwrap();
    run(&["run", file.path().to_str().unwrap()]).assert_fails(
        2,
        &[
            ":7: this program has no Rust handler named `act`",
            "App::handler",
        ],
    );
}
