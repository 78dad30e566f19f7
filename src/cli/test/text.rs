//! A case's report, as lines for a person. They are not yet safe to print.

use crate::admin::cases::{Difference, Found, Mismatch, Report, Topic, Unapplied, Variation};
use crate::config::Problem;

/// A query may return a whole table. `--json` has every row.
const MOST_ROWS: usize = 20;
const MOST_OF_BODY: usize = 200;

pub fn heading(report: &Report) -> String {
    let Report {
        file, line, name, ..
    } = report;
    match (report.passed, report.runs) {
        (true, 1) => format!("ok    {name}"),
        (true, runs) => format!("ok    {name} ({runs} runs)"),
        (false, _) => format!("FAIL  {name} ({file}:{line})"),
    }
}

/// Why it has failed, in one line.
pub fn summary(report: &Report) -> String {
    match (&report.error, &report.difference, report.mismatches.first()) {
        (Some(problem), ..) => problem.cause.clone(),
        (_, Some(difference), _) => variation(difference.varies_with).to_owned(),
        (_, _, Some(mismatch)) => format!("not as expected: {}", subject(&mismatch.topic)),
        _ => String::new(),
    }
}

/// None for a case that has passed.
pub fn details(report: &Report) -> Vec<String> {
    let file = &report.file;
    let mut lines = Vec::new();
    for mismatch in &report.mismatches {
        lines.extend(of_mismatch(file, mismatch));
    }
    if !report.mismatches.is_empty() {
        lines.extend(report.unapplied.iter().take(MOST_ROWS).map(of_unapplied));
    }
    if let Some(difference) = &report.difference {
        lines.extend(of_difference(file, difference));
    }
    if let Some(Problem { line, cause, fix }) = &report.error {
        lines.push(format!("{file}:{line}: {cause}"));
        lines.push(format!("  fix: {fix}"));
    }
    lines
}

fn subject(topic: &Topic) -> String {
    match &topic.query {
        Some(query) => query.lines().map(str::trim).collect::<Vec<_>>().join(" "),
        None if topic.columns.is_empty() => topic.subject.to_owned(),
        None => format!("{} ({})", topic.subject, topic.columns.join(", ")),
    }
}

fn of_mismatch(file: &str, mismatch: &Mismatch) -> Vec<String> {
    let Mismatch {
        topic,
        expected,
        got,
    } = mismatch;
    let mut lines = vec![format!("{file}:{}: {}", topic.line, subject(topic))];
    let skipped = shared_start(expected, got);
    lines.extend(labelled("  expected: ", expected, skipped));
    lines.extend(labelled("  got:      ", got, skipped));
    lines
}

/// How many rows to leave out at the start, so that the first difference of long lists shows.
fn shared_start(left: &Found, right: &Found) -> usize {
    match (left, right) {
        (Found::Rows(left), Found::Rows(right)) if left.len().max(right.len()) > MOST_ROWS => {
            let pairs = left.iter().zip(right);
            pairs.take_while(|(left, right)| left == right).count()
        }
        _ => 0,
    }
}

/// One line for each row, beneath each other.
fn labelled(label: &str, found: &Found, skipped: usize) -> Vec<String> {
    let mut lines = Vec::new();
    match found {
        Found::Count(count) => lines.push(count.to_string()),
        Found::Rows(rows) if rows.is_empty() => lines.push("no rows".to_owned()),
        Found::Rows(rows) => {
            if skipped > 0 {
                lines.push(format!("… {skipped} rows alike"));
            }
            lines.extend(rows.iter().skip(skipped).take(MOST_ROWS).cloned());
            if rows.len() > skipped + MOST_ROWS {
                lines.push(format!("… {} more", rows.len() - skipped - MOST_ROWS));
            }
        }
    }
    let indent = " ".repeat(label.len());
    let starts = std::iter::once(label).chain(std::iter::repeat(&*indent));
    starts
        .zip(lines)
        .map(|(start, line)| format!("{start}{line}"))
        .collect()
}

fn of_unapplied(unapplied: &Unapplied) -> String {
    let Unapplied {
        event,
        line,
        state,
        reason,
        handler,
        message,
    } = unapplied;
    let why = match handler {
        _ if state == reason => String::new(),
        Some(handler) => format!(" ({reason}, in {handler})"),
        None => format!(" ({reason})"),
    };
    format!("event {event}, on line {line}, is {state}{why}: {message}")
}

fn variation(variation: Variation) -> &'static str {
    match variation {
        Variation::Order => "the result depends on the order of the events",
        Variation::Repeats => "the result changes when an event comes again",
        Variation::Batches => "the result depends on which events share a batch",
        Variation::Chance => "the result is another on each run",
    }
}

fn of_difference(file: &str, difference: &Difference) -> Vec<String> {
    let topic = &difference.topic;
    let mut lines = vec![
        format!(
            "It passes as written, but {}.",
            variation(difference.varies_with)
        ),
        format!("{file}:{}: {}", topic.line, subject(topic)),
    ];
    let [written, varied] = &difference.runs;
    let skipped = shared_start(&written.got, &varied.got);
    for run in &difference.runs {
        let batches: Vec<String> = run.batches.iter().map(|batch| of_batch(batch)).collect();
        lines.push(format!("  in the order {}:", batches.join(", ")));
        lines.extend(labelled("    ", &run.got, skipped));
        let unapplied = run.unapplied.iter().take(MOST_ROWS);
        lines.extend(unapplied.map(|own| format!("    {}", of_unapplied(own))));
    }
    if difference.varies_with != Variation::Chance {
        for event in &difference.events {
            let body = event
                .body
                .as_deref()
                .map_or("a tombstone".to_owned(), shortened);
            lines.push(format!(
                "event {}, on line {}: {body}",
                event.event, event.line
            ));
        }
    }
    for cure in &difference.because {
        let handler = cure.handler.as_ref().map(|name| format!("in {name}, "));
        lines.push(format!(
            "because {}{}",
            handler.unwrap_or_default(),
            cure.cause
        ));
        lines.push(format!("  cure: {}", cure.fix));
    }
    lines
}

fn of_batch(events: &[usize]) -> String {
    let numbers: Vec<String> = events.iter().map(usize::to_string).collect();
    match &numbers[..] {
        [only] => only.clone(),
        _ => format!("({} in one batch)", numbers.join(", ")),
    }
}

fn shortened(body: &str) -> String {
    match body.char_indices().nth(MOST_OF_BODY) {
        Some((end, _)) => format!("{}…", &body[..end]),
        None => body.to_owned(),
    }
}
