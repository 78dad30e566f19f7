//! `failures list` and `failures show`.

use base64::Engine;
use serde_json::{Value, json};

use crate::admin::Ledger;
use crate::admin::failures::Choice;
use crate::admin::failures::list::{self, Cause, Contents, Listed, Pages};
use crate::cli::error::Error;
use crate::cli::output;
use crate::model::record::Header;

const CSV_COLUMNS: [&str; 13] = [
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

pub fn nothing(json: bool) -> std::io::Result<()> {
    if json {
        Ok(())
    } else {
        output::line("No failures.")
    }
}

/// Stops early once no one reads the output.
async fn each_page(
    mut pages: Pages<'_>,
    json: bool,
    mut print: impl AsyncFnMut(Vec<Listed>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut is_empty = true;
    while !output::is_closed()
        && let Some(page) = pages.next().await?
    {
        is_empty = false;
        print(page).await?;
    }
    if is_empty {
        nothing(json)?;
    }
    Ok(())
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

pub async fn list(ledger: &Ledger, choice: &Choice, json: bool) -> Result<(), Error> {
    let header = [
        "ID", "ORIGIN", "STATE", "REASON", "EVENT", "HANDLER", "MESSAGE",
    ];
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
    let print = async |page: Vec<Listed>| {
        if json {
            page.iter().try_for_each(output::json_line)?;
        } else {
            output::table(&header, page.into_iter().map(cells))?;
        }
        Ok(())
    };
    each_page(list::list(ledger, choice, 0).await?, json, print).await
}

pub async fn as_csv(ledger: &Ledger, choice: &Choice) -> Result<(), Error> {
    let pages = list::list(ledger, choice, 0).await?;
    // The byte order mark tells spreadsheets that it is UTF-8.
    output::line(&format!("\u{feff}{}", CSV_COLUMNS.join(",")))?;
    let print = async |page: Vec<Listed>| {
        for row in page {
            let row = json!(row);
            let cells = CSV_COLUMNS.map(|column| output::csv_cell(&row[column]));
            output::line(&cells.join(","))?;
        }
        Ok(())
    };
    each_page(pages, true, print).await
}

pub async fn summarize(ledger: &Ledger, choice: &Choice, json: bool) -> Result<(), Error> {
    let causes = list::summarize(ledger, choice).await?;
    if json {
        return Ok(causes.iter().try_for_each(output::json_line)?);
    }
    if causes.is_empty() {
        return Ok(nothing(json)?);
    }
    let header = [
        "EVENTS", "STATE", "REASON", "HANDLER", "ABOUT", "OLDEST", "EXAMPLE",
    ];
    let cells = |cause: Cause| {
        vec![
            cause.events.to_string(),
            cause.state,
            cause.reason,
            or_dash(cause.handler),
            or_dash(cause.subject),
            format!("{:.0}", cause.oldest),
            format!("{}: {}", cause.example_id, cause.example_message),
        ]
    };
    Ok(output::table(&header, causes.into_iter().map(cells))?)
}

pub async fn show(ledger: &Ledger, choice: &Choice, json: bool) -> Result<(), Error> {
    let print = async |page: Vec<Listed>| {
        for row in page.iter().take_while(|_| !output::is_closed()) {
            let shown = with_contents(row, &list::show(ledger, row).await?);
            if json {
                output::json_line(&shown)?;
            } else {
                output::fields(&shown)?;
            }
        }
        Ok(())
    };
    each_page(list::list(ledger, choice, 0).await?, json, print).await
}

fn with_contents(row: &Listed, contents: &Contents) -> Value {
    let header = |header: &Header| json!({ "name": bytes(Some(&header.name)), "value": bytes(header.value.as_deref()) });
    let mut shown = json!(row);
    shown["key"] = bytes(contents.key.as_deref());
    shown["headers"] = contents.headers.iter().map(header).collect();
    shown["payload"] = bytes(contents.payload.as_deref());
    shown["original_payload"] = bytes(contents.original_payload.as_deref());
    shown
}

/// Text where it is UTF-8, and otherwise marked as base64.
fn bytes(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": base64::engine::general_purpose::STANDARD.encode(bytes) }),
    })
}
