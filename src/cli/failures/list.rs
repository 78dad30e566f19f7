//! `failures list` and `failures show`.

use base64::Engine;
use serde_json::{Value, json};

use crate::cli::ledger::Ledger;
use crate::cli::{Error, output};
use crate::ledger::inbox::{self, Filter, Listed};
use crate::model::record::Header;

pub fn nothing(json: bool) -> std::io::Result<()> {
    if json {
        Ok(())
    } else {
        output::line("No failures.")
    }
}

/// Hands the rows to `print` a page at a time, so that any number of them takes little memory.
async fn each_page(
    ledger: &Ledger,
    filter: &Filter,
    json: bool,
    mut print: impl AsyncFnMut(Vec<Listed>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut after = 0;
    while !output::is_closed() {
        let page = ledger
            .store
            .transact(async |db| filter.list(db, after).await)
            .await?;
        match page.last() {
            Some(last) => after = last.id,
            None if after == 0 => return Ok(nothing(json)?),
            None => return Ok(()),
        }
        print(page).await?;
    }
    Ok(())
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

pub async fn list(ledger: &Ledger, filter: &Filter, json: bool) -> Result<(), Error> {
    let cells = |row: Listed| {
        vec![
            row.id.to_string(),
            row.origin(),
            row.state,
            row.reason,
            or_dash(row.event_id),
            or_dash(row.handler),
            row.message,
        ]
    };
    each_page(ledger, filter, json, async |page| match json {
        true => Ok(page.iter().try_for_each(output::json_line)?),
        false => Ok(output::table(
            &[
                "ID", "ORIGIN", "STATE", "REASON", "EVENT", "HANDLER", "MESSAGE",
            ],
            page.into_iter().map(cells),
        )?),
    })
    .await
}

pub async fn as_csv(ledger: &Ledger, filter: &Filter) -> Result<(), Error> {
    const COLUMNS: [&str; 13] = [
        "id",
        "state",
        "reason",
        "source",
        "topic",
        "partition",
        "offset",
        "event_id",
        "event_type",
        "tenant",
        "handler",
        "received_at",
        "message",
    ];
    // The mark tells spreadsheets that it is UTF-8.
    output::line(&format!("\u{feff}{}", COLUMNS.join(",")))?;
    let print = |row: &Listed| {
        let row = json!(row);
        output::line(
            &COLUMNS
                .map(|column| output::csv_cell(&row[column]))
                .join(","),
        )
    };
    each_page(ledger, filter, true, async |page| {
        Ok(page.iter().try_for_each(print)?)
    })
    .await
}

pub async fn summarize(ledger: &Ledger, filter: &Filter, json: bool) -> Result<(), Error> {
    let causes = ledger
        .store
        .transact(async |db| filter.causes(db).await)
        .await?;
    if json || causes.is_empty() {
        return Ok(causes
            .iter()
            .try_for_each(output::json_line)
            .and_then(|()| nothing(json))?);
    }
    let rows = causes.into_iter().map(|cause| {
        let example = format!("{}: {}", cause.example_id, cause.example_message);
        vec![
            cause.events.to_string(),
            cause.state,
            cause.reason,
            or_dash(cause.handler),
            or_dash(cause.subject),
            format!("{:.0}", cause.oldest),
            example,
        ]
    });
    Ok(output::table(
        &[
            "EVENTS", "STATE", "REASON", "HANDLER", "ABOUT", "OLDEST", "EXAMPLE",
        ],
        rows,
    )?)
}

pub async fn show(ledger: &Ledger, filter: &Filter, json: bool) -> Result<(), Error> {
    each_page(ledger, filter, json, async |page| {
        for row in page.into_iter().take_while(|_| !output::is_closed()) {
            let contents = ledger.store.transact(async |db| inbox::contents(db, row.id).await).await?;
            let header =
                |header: &Header| json!({ "name": bytes(Some(&header.name)), "value": bytes(header.value.as_deref()) });
            let mut shown = json!(row);
            shown["key"] = bytes(contents.key.as_deref());
            shown["headers"] = contents.headers.iter().map(header).collect();
            shown["payload"] = bytes(contents.payload.as_deref());
            shown["original_payload"] = bytes(contents.original_payload.as_deref());
            if json { output::json_line(&shown) } else { output::fields(&shown) }?;
        }
        Ok(())
    })
    .await
}

/// Text where it is UTF-8, and otherwise marked as base64.
fn bytes(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": base64::engine::general_purpose::STANDARD.encode(bytes) }),
    })
}
