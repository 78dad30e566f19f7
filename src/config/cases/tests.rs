use super::*;

const PIPELINE: &str = "name: p
database: { url: 'postgres://localhost/p' }
kafka: { brokers: unused }
sources:
  - { name: main, kafka: { topics: ['shop.*'] }, event: { id: $.id } }
  - { name: drop, files: {}, event: { id: $.id } }
handlers: [{ name: h, sql: SELECT }]";

fn parse(text: &str) -> Result<CaseFile, Problems> {
    let pipeline = Pipeline::parse("p", PIPELINE, &|_| None).unwrap();
    CaseFile::parse("cases.yaml", text, &pipeline)
}

fn query(text: &str) -> Statement {
    Statement {
        text: text.into(),
        line: 1,
    }
}

#[test]
fn a_body_keeps_its_spelling() {
    let text = "- name: n
  events:
    - body: { a: 1.10, b: '1', c: 007, d: True, e: ~, f: [1e400, -x], g: '${HOME}' }";
    assert_eq!(
        parse(text).unwrap().cases[0].events[0].body.json,
        r#"{"a":1.10,"b":"1","c":"007","d":true,"e":null,"f":[1e400,"-x"],"g":"${HOME}"}"#
    );
}

#[test]
fn each_mistake_gets_its_line_cause_and_fix() {
    for (line, said) in [
        ("expcet: []", "did you mean `expect`?"),
        ("order: sorted", "use one of any, as_written"),
        ("given: SELECT 1; /* x */ commit", "cannot run COMMIT"),
        ("given: SELECT 'a", "never closes"),
        (r#"given: "SELECT '\0'""#, "a NUL character"),
        ("failures: -1", "a whole number"),
        ("failures: [constrant]", "did you mean `constraint`?"),
        (
            "expect: { query: SELECT 1; SELECT 2, rows: [] }",
            "more than one",
        ),
        ("expect: { query: SELECT 1, rows: [1] }", "not a list"),
        ("expect: { query: SELECT 1 }", "lacks the key `rows`"),
        ("messages: [{ type: a }, { key: b }]", "`key: null`"),
    ] {
        let text = format!("- name: n\n  events: [{{ body: 1 }}]\n  {line}");
        let shown = parse(&text).err().unwrap().to_string();
        assert!(
            shown.starts_with("cases.yaml:3: ") && shown.contains(said),
            "{shown}"
        );
    }
    for (event, said) in [
        ("{ key: 1 }", "lacks the key `body`"),
        ("{ body: 1, source: mian }", "did you mean `main`?"),
        ("{ body: 1, topic: other }", "does not read the topic"),
        ("{ body: 1, source: drop, key: 1 }", "have no `key`"),
        ("{ body: null, source: drop }", "only Kafka has tombstones"),
    ] {
        let shown = parse(&format!("- name: n\n  events: [{event}]"))
            .err()
            .unwrap()
            .to_string();
        assert!(
            shown.starts_with("cases.yaml:2: ") && shown.contains(said),
            "{shown}"
        );
    }
    for text in ["", "[]", "name: n", "- 1\n---\n- 2"] {
        let shown = parse(text).err().unwrap().to_string();
        assert!(shown.ends_with(LIST_OF_CASES), "{shown}");
    }
}

#[test]
fn only_the_outermost_order_counts() {
    assert!(query("SELECT a FROM (TABLE t) s Order By 1").orders_rows());
    assert!(!query("SELECT array_agg(a ORDER BY a), 'order by' FROM t").orders_rows());
}

#[test]
fn only_the_ledgers_tables_get_another_schema() {
    let text = r#"SELECT 'l.outbox', l.emit() FROM L.outbox, "l" . "outbox", l.own, "L".outbox"#;
    assert_eq!(
        query(text).with_schema("l", &["outbox".into()], "s"),
        r#"SELECT 'l.outbox', l.emit() FROM s.outbox, s . "outbox", l.own, "L".outbox"#
    );
}
