//! The integration service: all of Counterfoil's commands, and one handler in Rust.

use counterfoil::{App, Error, Event, Transaction};

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cost {
    cost_centre: String,
    cents: i64,
}

async fn post(
    Event {
        tenant, body: cost, ..
    }: Event<Cost>,
    transaction: Transaction<'_>,
) -> Result<(), Error> {
    let sql = "INSERT INTO integration.posting SELECT tenant, account, $3 FROM integration.account WHERE (tenant, cost_centre) = ($1, $2)";
    match transaction
        .execute(sql, &[&tenant, &cost.cost_centre, &cost.cents])
        .await?
    {
        0 => Err(Error::reject(format!(
            "the cost centre {} has no account",
            cost.cost_centre
        ))),
        _ => Ok(()),
    }
}

fn main() -> std::process::ExitCode {
    App::new().handler("post", post).main()
}
