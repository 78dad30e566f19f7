//! Rust handlers, which the binary of the integration tests lacks.

use serde_json::{Value, json};

use super::*;
use crate::model::custom::{self, Event, Message, Transaction};

const PIPELINE: &str = "name: p
database: { url: '${COUNTERFOIL_TEST_DATABASE_URL}' }
sources: [{ name: main, files: {}, event: { id: $.id } }]
handlers: [{ name: spend, rust: spend }]
destinations: [{ name: out, http: { url: 'http://127.0.0.1:9' } }]";

const CASES: &str = "- name: a spend waits for its deposit
  given: CREATE TEMP TABLE account AS SELECT 0::bigint AS balance
  events: [{ body: { id: a, amount: -3 } }, { body: { id: b, amount: 5 } }, { body: { id: c } }]
  expect: [{ query: TABLE account, rows: [[2]] }]
  failures: [panicked]
  messages: [{ body: 5 }, { body: -3 }]";

async fn spend(event: Event<Value>, transaction: Transaction<'_>) -> Result<(), custom::Error> {
    let amount = event.body["amount"].as_i64().unwrap();
    transaction
        .emit(Message::new("out", "Moved", &amount))
        .await?;
    let sql = "UPDATE account SET balance = balance + $1 WHERE balance + $1 >= 0";
    match transaction.execute(sql, &[&amount]).await? {
        0 => Err(custom::Error::retry("too little")),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn a_rust_handler_is_run_and_retried() {
    let mut pipeline = Pipeline::parse("p", PIPELINE, &|name| std::env::var(name).ok()).unwrap();
    pipeline.functions.add("spend", spend);
    let file = CaseFile::parse("cases", CASES, &pipeline).unwrap();
    let mut reports = Vec::new();
    let files = [file];
    let testing = test(&pipeline, &files, |report| reports.push(json!(report)));
    Box::pin(testing).await.unwrap();
    assert_eq!(reports[0]["passed"], true, "{}", reports[0]);
    assert!(reports[0]["runs"].as_u64() > Some(6));
}
