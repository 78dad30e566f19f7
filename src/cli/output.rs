//! Writes results so that no text from an event can act on a terminal.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::admin::Released;
use crate::ledger::entities::{Counts, HeldEntity};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// A reader that has seen enough, as `head` has, changes neither the work nor the exit status.
fn print(text: fmt::Arguments) -> io::Result<()> {
    match io::stdout().write_fmt(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written,
    }
}

/// Whether the reader has gone, so that a command that only lists can stop.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Control characters, and those that reorder text.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe.push_str(&escape(character))
        } else {
            safe.push(character)
        }
    }
    safe
}

pub fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().to_string())
}

pub fn line(text: &str) -> io::Result<()> {
    print(format_args!("{}\n", printable(text)))
}

/// A remark beside a result. Under `--json` it is a log line, so that the result keeps its form.
pub fn note(text: &str, json: bool) -> io::Result<()> {
    if json {
        tracing::warn!("{text}");
        return Ok(());
    }
    line(&format!("Note: {text}"))
}

/// Names what a misspelt or forgotten entry of `types` would otherwise hide.
pub fn ignored_types(indent: &str, types: &[String]) -> io::Result<()> {
    if types.is_empty() {
        Ok(())
    } else {
        line(&format!("{indent}Ignored types: {}", types.join(", ")))
    }
}

pub fn held(counts: &Counts, examples: &[HeldEntity]) -> io::Result<()> {
    if counts.held_events > 0 {
        line(&format!(
            "Held: {} events of {} entities, {} overdue",
            counts.held_events, counts.held_entities, counts.overdue_entities
        ))?;
    }
    examples
        .iter()
        .try_for_each(|entity| line(&format!("  {entity}")))
}

/// A command's report, with what became of any held events that it has released.
pub fn json_with_released(mut report: Value, released: Released) -> io::Result<()> {
    if released.events > 0 {
        report["released"] = released.events.into();
        report["released_and_failed"] = released.failed.into();
    }
    json_line(&report)
}

pub fn released(released: Released) -> io::Result<()> {
    match (released.events, released.failed) {
        (0, _) => Ok(()),
        (events, 0) => line(&format!("{events} held events were released")),
        (events, failed) => line(&format!(
            "{events} held events were released, of which {failed} failed; see `counterfoil failures list`"
        )),
    }
}

pub fn json_line(value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    print(format_args!(
        "{}\n",
        escaped(&json, |character| format!(
            "\\u{:04x}",
            u32::from(character)
        ))
    ))
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
    );
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    print(format_args!("{}\n", table.trim_fmt()))
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes, unless an apostrophe comes
/// first. One that expects semicolons would also start a cell after each of those.
pub fn csv_cell(value: &Value) -> String {
    let Some(text) = value.as_str() else {
        return if value.is_null() {
            String::new()
        } else {
            value.to_string()
        };
    };
    let defuse = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    format!(
        "\"{}\"",
        printable(text)
            .split(';')
            .map(defuse)
            .collect::<Vec<_>>()
            .join(";")
            .replace('"', "\"\"")
    )
}

/// An object's members, one a line, without those that say nothing.
pub fn fields(object: &Value) -> io::Result<()> {
    for (name, value) in object.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Object(members) if members.is_empty() => {}
            Value::String(text) => line(&format!("{name:17} {text}"))?,
            other => line(&format!("{name:17} {other}"))?,
        }
    }
    line("")
}

/// Text of our own, such as a script. As JSON it is the member `name`.
pub fn document(name: &str, text: &str, json: bool) -> io::Result<()> {
    if json {
        json_line(&serde_json::json!({ name: text }))
    } else {
        print(format_args!("{text}"))
    }
}
