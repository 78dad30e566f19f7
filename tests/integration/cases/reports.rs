//! What `test` prints and writes.

use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::json;

use super::{Project, assert_passes, assert_says};
use crate::world::KEEP;

const LATE: &str = "- name: a late update loses
  events:
    - body: { id: b, key: 1, version: 2, amount: 20 }
    - body: { id: a, key: 1, version: 1, amount: 10 }
  expect:
    - { query: 'SELECT key, amount FROM state', rows: [[1, 20]] }
";

#[test]
fn a_failure_shows_its_case_query_rows_and_parked_events() {
    let project = Project::new("", KEEP);
    let cases = LATE.replace("amount: 20", "amount: -20") + LATE;
    let finished = project.test(&cases, &[]);
    finished.assert_fails(1, &["1 of the cases failed"]);
    let file = project.path("cases.yaml");
    let expected = format!(
        "FAIL  a late update loses ({file}:1)
  {file}:6: SELECT key, amount FROM state
    expected: [1, 20]
    got:      [1, 10]
  {file}:1: failures
    expected: 0
    got:      1
  event 1, on line 3, is dead (constraint, in keep): new row"
    );
    assert_says(
        &finished.stdout,
        &[
            &expected,
            "\nok    a late update loses",
            "\n1 passed, 1 failed",
        ],
    );

    let reports = project.fails(&cases);
    assert_eq!(
        [&reports[0]["passed"], &reports[1]["passed"]],
        [false, true]
    );
    assert_eq!(
        reports[0]["mismatches"][0],
        json!({
            "line": 6, "subject": "query", "query": "SELECT key, amount FROM state",
            "columns": ["key", "amount"], "expected": [[1, 20]], "got": [[1, 10]],
        })
    );
}

#[test]
fn an_expected_value_is_read_as_its_columns_type() {
    let project = Project::new("CREATE TYPE mood AS ENUM ('glad')", KEEP);
    let pairs = [
        ("2.50::numeric", "2.5", "2.51"),
        (
            "12345678901234567890.1::numeric",
            "12345678901234567890.10",
            "12345678901234567890.2",
        ),
        ("100", "'100'", "1"),
        ("1.1::float4", "1.1", "x"),
        ("'1.10'::text", "1.10", "1.1"),
        ("'null'::text", "'null'", "null"),
        ("NULL::int", "null", "0"),
        ("true", "true", "false"),
        ("'ab'::char(4)", "ab", "a"),
        ("'glad'::mood", "glad", "sad"),
        (
            "'2030-01-01 12:00Z'::timestamptz",
            "2030-01-01T13:00:00+01:00",
            "2030-01-01T13:00:00Z",
        ),
        ("'90 minutes'::interval", "'1:30'", "'1:31'"),
        (
            "ARRAY['2030-01-01'::date, NULL]",
            "[2030-01-01, null]",
            "[2030-01-01]",
        ),
        ("ARRAY[[1, 2]]", "[[1, 2]]", "[1, 2]"),
        (
            r#"'{"b": [1.0], "a": "x"}'::json"#,
            "{ a: x, b: [1] }",
            "{ a: x }",
        ),
        (r"'\x00ff'::bytea", r"'\x00FF'", r"'\x00'"),
    ];
    let case = |sql: &str, value: &str| {
        format!(
            "- name: n
  events: [{{ body: {{ id: a, key: 1, version: 1, amount: 1 }} }}]
  expect:
    - query: |
        SELECT {sql}; -- done
      rows: [[{value}]]\n"
        )
    };
    project.passes(&pairs.map(|(sql, same, _)| case(sql, same)).concat());
    let reports = project.fails(&pairs.map(|(sql, _, other)| case(sql, other)).concat());
    assert_eq!(reports.len(), pairs.len());
    for report in reports {
        assert_eq!(
            report["mismatches"].as_array().unwrap().len(),
            1,
            "{report}"
        );
    }
}

#[test]
fn the_order_of_rows_counts_only_under_order_by() {
    let project = Project::new("", KEEP);
    let case = "- name: n
  events: [{ body: { id: a, key: 1, version: 1, amount: 1 } }, { body: { id: b, key: 2, version: 1, amount: 1 } }]
  expect: [{ query: SELECT key FROM state, rows: [[2], [1]] }]";
    project.passes(case);
    let report = project
        .fails(&case.replace("FROM state", "FROM state ORDER BY 1"))
        .remove(0);
    assert_eq!(report["mismatches"][0]["got"], json!([[1], [2]]));
}

#[test]
fn sql_that_postgres_refuses_fails_only_its_case() {
    let project = Project::new("", KEEP);
    let cases = [
        LATE.replace("key, amount", "key, amonut"),
        LATE.replace("[[1, 20]]", "[[1]]"),
        format!("{LATE}  given: INSERT INTO state VALUES (1, 1, -1)\n"),
        format!("{LATE}  given: DO $$ BEGIN INSERT INTO total VALUES (1, 1); COMMIT; END $$\n"),
        LATE.to_owned(),
    ];
    let reports = project.fails(&cases.concat());
    let errors = [
        (6, "amonut"),
        (12, "gives 2: key, amount"),
        (19, "check constraint"),
        (26, "2D000"),
    ];
    for (report, (line, cause)) in reports.iter().zip(errors) {
        assert_eq!(report["error"]["line"], line, "{report}");
        assert_says(&report["error"].to_string(), &[cause]);
    }
    assert_eq!(reports[4]["passed"], true);
    assert_eq!(project.db.number("SELECT count(*) FROM total"), 0);
}

#[test]
fn bad_files_are_refused_together_before_any_case_runs() {
    let project = Project::new("", KEEP);
    let other = project.write("other.yaml", format!("{LATE}  given: SELECT 1; COMMIT"));
    let finished = project.test(
        &LATE.replace("expect", "expcet"),
        &[&other, &project.path("none.yaml")],
    );
    finished.assert_fails(
        2,
        &[
            "cases.yaml:5: unknown key `expcet` in `case`\n  fix: did you mean `expect`?",
            "other.yaml:7: a case cannot run COMMIT",
            "none.yaml: cannot read the file",
        ],
    );
    assert_eq!(finished.stdout, "");

    let junit = project.path("nowhere/report.xml");
    project
        .test(LATE, &["--junit", &junit])
        .assert_fails(2, &["cannot write"]);
    project.db.run("DROP TABLE state");
    project
        .test(LATE, &[])
        .assert_fails(2, &["pipeline.yaml:", "state"]);
}

#[test]
fn a_file_may_be_saved_by_any_editor() {
    let project = Project::new("", KEEP);
    let text = format!("\u{feff}{}", LATE.replace('\n', "\r\n"));
    project.passes(&text);
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let wide = project.write("wide.yaml", wide);
    assert_passes(&project.run(&["test", &project.path("pipeline.yaml"), &wide]));
    project
        .test(&text.replace("expect", "x"), &[])
        .assert_fails(2, &["cases.yaml:5: "]);
}

/// The names of its elements. Fails unless it is well formed.
fn elements(xml: &str) -> Vec<String> {
    let mut reader = Reader::from_str(xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(element) | Event::Empty(element) => {
                assert!(element.attributes().all(|attribute| attribute.is_ok()));
                names.push(element.name().into_inner().to_owned());
            }
            Event::Eof => return names,
            _ => {}
        }
    }
}

#[test]
fn a_users_text_stays_text_in_the_terminal_and_in_junit() {
    let project = Project::new("", KEEP);
    let markup = r#""\e[2J\u202e\uffff\0</testcase> ]]> & \"""#;
    let failing = LATE
        .replace("a late update loses", markup)
        .replace("[[1, 20]]", &format!("[[1, {markup}]]"));
    let broken = LATE.replace("FROM state", "FROM nowhere");
    let junit = project.path("report.xml");
    let finished = project.test(&[LATE, &failing, &broken].concat(), &["--junit", &junit]);
    finished.assert_fails(1, &["2 of the cases"]);
    let xml = std::fs::read_to_string(&junit).unwrap();
    for text in [&finished.stdout, &xml] {
        assert!(!text.contains(['\u{1b}', '\u{202e}', '\0']), "{text}");
    }
    assert!(!xml.contains('\u{ffff}'));
    assert_eq!(
        elements(&xml).join(" "),
        "testsuites testsuite testcase testcase failure testcase error"
    );
    assert_says(
        &xml,
        &[
            r#"tests="3" failures="1" errors="1""#,
            "&lt;/testcase&gt;",
            "got:      [1, 20]",
        ],
    );

    // A run that breaks off must not look green.
    project.db.run("DROP TABLE state");
    project
        .test(LATE, &["--junit", &junit])
        .assert_fails(2, &[]);
    let xml = std::fs::read_to_string(&junit).unwrap();
    assert_eq!(
        elements(&xml).join(" "),
        "testsuites testsuite testcase error"
    );
}
