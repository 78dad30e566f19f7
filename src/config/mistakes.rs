//! Tests of settings that would do nothing, or something other than they seem to.

use super::Pipeline;

const KAFKA: &str = "kafka: { topics: [t] }, event: { id: $.id }";
const FILES: &str = "files: {}, event: { id: $.id }";
const SQL: &str = "sql: SELECT";

/// The source is on line 4, and the handler on line 5.
fn problems(source: &str, handler: &str) -> Vec<String> {
    let kafka = if source.contains("kafka") {
        "kafka: { brokers: b }"
    } else {
        ""
    };
    let text = format!(
        "name: a\ndatabase: {{ url: 'postgres://h' }}\n{kafka}\nsources: [{{ name: s, {source} }}]
handlers: [{{ name: h, {handler} }}]\ndestinations: [{{ name: out, http: {{ url: 'http://h' }} }}]"
    );
    let problems = Pipeline::parse("", &text, &|_| None)
        .err()
        .into_iter()
        .flat_map(|found| found.problems);
    problems
        .map(|problem| format!("{}: {}; {}", problem.line, problem.cause, problem.fix))
        .collect()
}

#[track_caller]
fn assert_refused(source: &str, handler: &str, start: &str) {
    let problems = problems(source, handler);
    assert!(
        matches!(&problems[..], [only] if only.starts_with(start)),
        "{source}, {handler}: {problems:?}"
    );
}

fn webhook(settings: &str) -> String {
    format!("webhook: {{ path: /x, {settings} }}, event: {{ id: $.id }}")
}

#[test]
fn an_implied_format_is_checked_as_a_written_one_is() {
    assert_refused(
        &format!("{KAFKA}, debezium: {{}}, keep: [$.id]"),
        SQL,
        "4: `keep` needs a body that is plain JSON",
    );
    assert_refused(
        &format!("{KAFKA}, csv: {{}}"),
        SQL,
        "4: the format `csv` is for files; remove it",
    );
    assert_refused(
        &format!("{KAFKA}, format: csv"),
        SQL,
        "4: the format `csv` is for files; use `json`",
    );
    assert_refused(
        &format!("{FILES}, debezium: {{}}"),
        SQL,
        "4: the format `debezium` is for kafka",
    );
}

#[test]
fn a_key_that_nothing_reads_is_refused() {
    for (source, start) in [
        (
            format!("{KAFKA}, format: json, debezium: {{}}"),
            "4: `debezium` does nothing with `format: json`",
        ),
        (
            format!("{KAFKA}, format: debezium_outbox, debezium: {{}}"),
            "4: `debezium` does nothing",
        ),
        (
            format!("{KAFKA}, format: debezium, key_format: json"),
            "4: `key_format` does nothing with",
        ),
        (
            format!("{FILES}, key_format: json"),
            "4: `key_format` does nothing here",
        ),
        (
            format!("{FILES}, format: jsonl, csv: {{ decimal: ',' }}"),
            "4: `decimal` does nothing with `format: jsonl`",
        ),
        (
            FILES.replace("{}", "{ move_to: done }"),
            "4: `move_to` is only for files that are watched",
        ),
        (
            FILES.replace("{}", "{ settle: 1s }"),
            "4: `settle` is only for files that are watched",
        ),
        (
            webhook("verify: github, secrets: s, tolerance: 1m"),
            "4: this `verify` signs no time",
        ),
        (
            webhook("verify: { header: X }, secrets: s, tolerance: 1m"),
            "4: this `verify` signs no time",
        ),
    ] {
        assert_refused(&source, SQL, start);
    }
    for (key, value) in [
        ("optional", "true"),
        ("default", "x"),
        ("as", "epoch_millis"),
        ("zone", "UTC"),
    ] {
        let handler = format!("values: {{ a: {{ sql: now(), {key}: {value} }} }}, {SQL}");
        assert_refused(
            KAFKA,
            &handler,
            &format!("5: `{key}` does nothing to a value that is computed"),
        );
    }
    for source in [
        format!("{KAFKA}, key_format: json"),
        format!("{FILES}, format: jsonl, csv: {{ encoding: shift_jis }}"),
        webhook("verify: { header: X, timestamp_header: T }, secrets: s, tolerance: 1m"),
    ] {
        assert_eq!(problems(&source, SQL), [""; 0], "{source}");
    }
}

#[test]
fn a_selector_that_can_find_nothing_is_refused() {
    let compared = KAFKA.replace("$.id", "$.id, compare: [item.amount]");
    assert_refused(
        &compared,
        SQL,
        "4: `compare` cannot be read from item.amount",
    );
    for kind in ["$.Event Type", "$.types[*]", "$[*]"] {
        assert_refused(
            KAFKA,
            &format!("emit: {{ to: out, type: '{kind}' }}"),
            &format!("5: `{kind}` is not a selector"),
        );
    }
    assert_eq!(
        problems(KAFKA, "emit: { to: out, type: '${KIND:-order.paid}' }"),
        [""; 0]
    );
}

#[test]
fn a_fix_is_one_that_works() {
    assert_refused(
        &format!("{FILES}, csv: {{ nulls: [NULL] }}"),
        SQL,
        "4: YAML reads a bare NULL as no value; quote it",
    );
    let handler = format!("values: {{ a: event.position }}, {SQL}");
    let said = "5: this needs event.position, which the source `s` does not define; give that source `format: debezium`";
    assert_refused(KAFKA, &handler, said);
    assert_eq!(
        problems(&format!("{KAFKA}, format: debezium"), &handler),
        [""; 0]
    );
}
