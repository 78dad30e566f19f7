//! `ingest`, and watched folders.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::database::Database;
use crate::support::wait_until;
use crate::world::{ADD, Finished, KEEP, Process, TABLES, World, column, counts, events, run};

const CLEAN: &str = "Id,Name,Pay,Day,Paid\n1,Zoë,1234.5,2026-04-13,true\n2,\"Lee, J\",-0.25,2026-04-03,false\n3,,7,2026-12-01,true\n";
const ROWS: [&str; 3] = [
    "1|Zoë|1234.50|2026-04-13|t",
    "2|Lee, J|-0.25|2026-04-03|f",
    "3|NULL|7.00|2026-12-01|t",
];
const PEOPLE: &str = "\n  - { name: person, upsert: person, key: [id], values: { id: $.Id, name: $.Name, pay: $.Pay, day: $.Day, paid: $.Paid } }";
const CSV: &str = "files: {}, format: csv, event: { id: $.Id }";

struct Desk {
    db: Database,
    folder: TempDir,
}

impl Desk {
    fn new() -> Self {
        let desk = Self {
            db: Database::new(),
            folder: TempDir::new().unwrap(),
        };
        desk.db.run(&format!(
            "{TABLES}; CREATE TABLE person (id int PRIMARY KEY, name text, pay numeric(9, 2), day date, paid boolean)"
        ));
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name).display().to_string()
    }

    /// `HERE` stands for the folder.
    fn pipeline(&self, source: &str, handlers: &str) -> String {
        let text = format!(
            "name: test\ndatabase: {{ url: '{}' }}\nsources: [{{ name: main, {source} }}]\nhandlers:{handlers}",
            self.db.url
        );
        self.save(
            "pipeline.yaml",
            text.replace("HERE", self.folder.path().to_str().unwrap()),
        )
    }

    fn ingest(&self, pipeline: &str, bytes: impl AsRef<[u8]>, arguments: &[&str]) -> Finished {
        run(&[
            &[
                "ingest",
                pipeline,
                &self.save("people.csv", bytes),
                "--json",
            ],
            arguments,
        ]
        .concat())
    }

    fn people(&self) -> Vec<String> {
        self.db.rows("SELECT * FROM person ORDER BY 1")
    }
}

fn report(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_that_is_read_again_for_a_late_failure_counts_each_record_once() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(
        "files: {}, event: { id: $.id }",
        &format!("{KEEP}\nbatch: {{ max_events: 10 }}"),
    );
    let refused = r#"{"id":"refused","key":1,"version":99,"amount":-1}"#.to_owned();
    let lines: Vec<String> = events(0..35)
        .chain([refused.clone()])
        .chain(events(35..50))
        .collect();
    let report = report(&run(&[
        "ingest",
        &pipeline,
        &desk.save("events.jsonl", lines.join("\n")),
        "--json",
    ]));
    assert_eq!(
        (counts(&report), &report["failures"][0]["record"]),
        ([50, 0, 0, 0, 1], &36.into())
    );
    assert_eq!(
        desk.db
            .rows("SELECT convert_from(payload, 'UTF8') FROM counterfoil.inbox"),
        [refused]
    );
    assert_eq!(
        desk.db.rows("SELECT min(version), count(*) FROM state"),
        ["40|10"]
    );
}

/// `CLEAN` on each sheet, with typed cells.
fn workbook(sheets: &[&str]) -> Vec<u8> {
    let mut book = Workbook::new();
    let as_date = Format::new().set_num_format("dd/mm/yy");
    book.add_worksheet();
    for name in sheets {
        let sheet = book.add_worksheet().set_name(*name).unwrap();
        sheet.write(0, 0, "Payroll").unwrap();
        sheet
            .write_row(2, 1, ["Id", "Name", "Pay", "Day", "Paid"])
            .unwrap();
        sheet.write_column(3, 1, [1, 2, 3]).unwrap();
        sheet.write_column(3, 2, ["Zoë", "Lee, J"]).unwrap();
        sheet.write_column(3, 3, [1234.5, 0.1 - 0.35, 7.0]).unwrap();
        for (row, day) in (3..).zip(["2026-04-13", "2026-04-03", "2026-12-01"]) {
            let day = ExcelDateTime::parse_from_str(day).unwrap();
            sheet.write_with_format(row, 4, &day, &as_date).unwrap();
        }
        sheet.write_column(3, 5, [true, false, true]).unwrap();
    }
    book.save_to_buffer().unwrap()
}

#[test]
fn a_sheet_can_be_named_and_a_record_that_looks_like_a_total_kept() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(&format!("{CSV}, csv: {{ sheet: May }}"), PEOPLE);
    desk.ingest(&pipeline, workbook(&["Mai"]), &[])
        .assert_fails(1, &["no sheet `May`"]);
    desk.ingest(&pipeline, workbook(&["April", "May"]), &[])
        .json();
    assert_eq!(desk.people(), ROWS);

    let firms = "Name,Id,Pay,Day,Paid\nTotal Oil,4,9,,\nShell,5,1,,\nTotal,6,10,,";
    let pipeline = desk.pipeline(&format!("{CSV}, csv: {{ totals: keep }}"), PEOPLE);
    let report = desk.ingest(&pipeline, firms, &[]).json();
    assert_eq!(counts(&report[0]), [3, 0, 0, 0, 0]);
}

#[test]
fn a_name_is_never_dropped_as_a_total_and_a_total_in_doubt_is_never_loaded() {
    let desk = Desk::new();
    let handler =
        " [{ name: add, values: { amount: $.Pay }, sql: 'UPDATE person SET pay = pay + :amount' }]";
    let pipeline = desk.pipeline(
        "files: {}, format: csv, event: { id: [file.hash, file.record] }",
        handler,
    );
    let firms = "Name,City,Pay\nA,Rome,10\nTotal Wine,Paris,10\nC,Oslo,5";
    assert_eq!(counts(&desk.ingest(&pipeline, firms, &[]).json()[0])[0], 3);
    for text in [
        "Name,Pay\nA,10\nB,20\nSum Ting,30",
        "Name,Pay\nA,10.33\nB,20.33\nC,1.33\nTotal (3 rows),32.00",
        "Id,Name,Pay\n7,A,10\n8,B,20\n9,Total,30",
    ] {
        desk.ingest(&pipeline, text, &[])
            .assert_fails(1, &["looks like a total"]);
    }
}

#[test]
fn a_text_cell_never_changes_how_a_workbooks_numbers_are_read() {
    let desk = Desk::new();
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    sheet
        .write_row(0, 0, ["Id", "Name", "Pay", "Day", "Paid"])
        .unwrap();
    sheet.write_column(1, 0, [1, 2]).unwrap();
    sheet
        .write(1, 2, 1.234)
        .unwrap()
        .write(2, 2, "1,5")
        .unwrap();
    let saved = book.save_to_buffer().unwrap();
    desk.ingest(&desk.pipeline(CSV, PEOPLE), &saved, &[])
        .assert_fails(1, &["csv: { decimal"]);
    let pipeline = desk.pipeline(&format!("{CSV}, csv: {{ decimal: ',' }}"), PEOPLE);
    desk.ingest(&pipeline, &saved, &[]).json();
    assert_eq!(
        desk.db.rows("SELECT pay::float8 FROM person ORDER BY id"),
        ["1.23", "1.5"]
    );
}

#[test]
fn names_in_a_legacy_encoding_are_read_in_their_own_letters() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    let cases = [
        ("windows-1251", "Ольга Смирнова и Павел Кузнецов"),
        ("windows-1252", "RENÉ’S CAFÉ"),
        ("windows-1252", "Muñoz"),
        ("windows-1250", "Małgorzata Wiśniewska z Łodzi"),
        ("shift_jis", "やまだ たろうと鈴木花子"),
    ];
    for (id, (label, name)) in (1..).zip(cases) {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        let text = format!("Id,Name,Pay,Day,Paid\r\n{id},{name},,,\r\n");
        desk.ingest(&pipeline, encoding.encode(&text).0, &[]).json();
    }
    assert_eq!(
        desk.db.rows("SELECT name FROM person ORDER BY id"),
        cases.map(|(_, name)| name)
    );
}

#[test]
fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let german = "Id;Name;Pay;Day;Paid\n1;Zoë;1.234,5;13.04.2026;WAHR\n2;Lee, J;-0,25;03.04.2026;FALSCH\n3;;7;01.12.2026;WAHR";
    let american = "Id,Name,Pay,Day,Paid\n1,Zoë,\"1,234.5\",4/13/2026,Yes\n2,\"Lee, J\", -0.25 ,4/3/2026,N\n3,,7,12/1/2026,TRUE";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let variants: Vec<(Vec<u8>, &str)> = vec![
        (CLEAN.into(), "UTF-8, CSV with commas"),
        (
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
            "UTF-8",
        ),
        (CLEAN.replace('\n', "\r").into(), "UTF-8"),
        (
            utf16(
                &format!("\u{feff}{}", german.replace(';', "\t")),
                u16::to_le_bytes,
            ),
            "UTF-16LE, CSV with tabs, decimal commas",
        ),
        (utf16(CLEAN, u16::to_be_bytes), "UTF-16BE"),
        (
            german.chars().map(|letter| letter as u8).collect(),
            "windows-1252, CSV with semicolons",
        ),
        (format!("sep=;\n{german}").into(), "semicolons"),
        (american.into(), "the month first in Day"),
        (
            format!(
                "Payroll, April\n\n{}\n,,,,\n\n",
                CLEAN.replace("\n2", "\n\n2")
            )
            .into(),
            "the header on line 3",
        ),
        (CLEAN.replace('\n', ",,\n").into(), "commas"),
        (CLEAN.replace("e\n", "e,\n").into(), "commas"),
        (
            CLEAN.replace("Id,Name,Pay", " ID , name,\"PAY\"").into(),
            "commas",
        ),
        (gzip(CLEAN), "gzip, UTF-8"),
        (
            format!("{CLEAN},,,,\nTotal,,1241.25,,\n").into(),
            "totals on line 6, left out",
        ),
        (format!("{german}\n;;1.241,25;;").into(), "totals on line 5"),
        (
            format!("{CLEAN}B total,,7,,\nGrand total:,,1241.25,,")
                .replace("\n3,", "\nA total,,1234.25,,\n3,")
                .into(),
            "totals on lines 4, 6, 7, left out",
        ),
        (
            CLEAN.replace(',', ", ").replace(",  J", ", J").into(),
            "commas",
        ),
        (workbook(&["April"]), "the sheet `April` of a workbook"),
        (
            german.replace(';', "; ").replace("Zoë", "\"Zoë\"").into(),
            "semicolons",
        ),
    ];
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    for (index, (bytes, detected)) in variants.into_iter().enumerate() {
        let report = desk.ingest(&pipeline, bytes, &[]).json().remove(0);
        let said: Vec<&str> = report["detected"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str)
            .collect();
        // A duplicate has the same content, so it would have written the same row.
        assert_eq!(
            counts(&report),
            if index == 0 {
                [3, 0, 0, 0, 0]
            } else {
                [0, 3, 0, 0, 0]
            },
            "variant {index}"
        );
        assert!(
            said.join(", ").contains(detected),
            "variant {index}: {said:?}"
        );
    }
    assert_eq!(desk.people(), ROWS);
}

#[test]
fn a_file_with_two_readings_or_none_is_refused_before_any_row_applies() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    let with =
        |row: &str| format!("Id,Name,Pay,Day,Paid\n1,A,1,2026-01-01,true\n{row}\n").into_bytes();
    let cases: Vec<(Vec<u8>, &[&str])> = vec![
        (
            with("2,B,1,03/04/2026,true"),
            &["Day on line 3", "as: \"%d/%m/%Y\""],
        ),
        (
            with("2,B,1,13/04/2026,true\n3,C,1,04/13/2026,true"),
            &["day first on line 3", "month first on line 4"],
        ),
        (
            with("2,B,\"1,234\",2026-01-01,true"),
            &["line 3", "decimal"],
        ),
        (
            with("2,B,\"1,5\",2026-01-01,true\n3,C,1.5,2026-01-01,true"),
            &["line 4 has a decimal point, and line 3"],
        ),
        (
            with("2,\"B,1,2026-01-01,true\n3,C,1,2026-01-01,true"),
            &["record 2, on line 3", "never closed"],
        ),
        (
            with("2,\"B,1,2026-01-01,true\r3,\"C\",1,2026-01-01,true"),
            &["record 2, on line 3", "never closed"],
        ),
        (
            CLEAN.replace("Pay", "Pays").into(),
            &["line 1, has no column Pay", "did you mean `Pays`?"],
        ),
        (
            CLEAN.replace("Day", "Pay").into(),
            &["the column Pay twice"],
        ),
        (
            [
                b"\xef\xbb\xbf",
                CLEAN.as_bytes(),
                b"4,Zo\xeb,1,2026-01-01,true",
            ]
            .concat(),
            &["UTF-8 in part", "csv.encoding"],
        ),
        (
            with("Total,,99,,"),
            &["line 3 looks like a total", "totals: keep"],
        ),
        (
            workbook(&["April", "May"]),
            &["`April` and `May`", "csv.sheet"],
        ),
        (
            b"PAR1\x15\x04\x15\0PAR1".to_vec(),
            &["it is Apache Parquet"],
        ),
        (gzip(CLEAN)[..40].to_vec(), &["cannot be read"]),
        (b"PK\x03\x04....".to_vec(), &["workbook"]),
        (Vec::new(), &["empty"]),
    ];
    for (bytes, said) in cases {
        desk.ingest(&pipeline, bytes, &[])
            .assert_fails(1, &[said, &["people.csv", "nothing was applied"]].concat());
    }
    desk.ingest(&pipeline, CLEAN, &["--expect-records", "4"])
        .assert_fails(1, &["3 records, and 4 were expected"]);
    assert_eq!(
        counts(&desk.ingest(&pipeline, CLEAN, &["--dry-run"]).json()[0]),
        [3, 0, 0, 0, 0]
    );
    assert_eq!(desk.people(), [""; 0]);

    let settled = desk.pipeline(
        &format!("{CSV}, csv: {{ decimal: ',', nulls: [n/a] }}"),
        &PEOPLE.replace("$.Day", "{ from: $.Day, as: '%d/%m/%Y' }"),
    );
    desk.ingest(
        &settled,
        "Id,Name,Pay,Day,Paid\n2,,\"1,234\",03/04/2026,n/a",
        &[],
    )
    .json();
    assert_eq!(desk.people(), ["2||1.23|2026-04-03|NULL"]);
}

#[test]
fn the_fix_for_a_column_can_be_followed_whatever_its_name() {
    let desk = Desk::new();
    let with_day = |day: &str| desk.pipeline(CSV, &PEOPLE.replace("$.Day", day));
    let pipeline = with_day(r#""$['Start date']""#);
    let text = "Id,Name,Pay,Start date,Paid\n1,A,1,03/04/2026,true";
    desk.ingest(&pipeline, "Id,Name,Pay,Paid,Sure?\n", &[])
        .assert_fails(1, &["no column Start date", "fix: add it"]);
    let refused = desk.ingest(&pipeline, text, &[]).stderr;
    desk.ingest(&with_day(refused.split('`').nth(1).unwrap()), text, &[])
        .json();
    assert_eq!(desk.people(), ["1|A|1.00|2026-04-03|t"]);
}

#[test]
fn a_quoted_line_break_is_kept_and_a_bad_record_is_named_and_shifts_nothing() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    let three_lines = "Id,Name,Pay,Day,Paid\r\n1,\"two\r\nlines\",1,2026-01-01,true\r\n";
    assert_eq!(
        desk.ingest(&pipeline, three_lines, &["--expect-records", "1"])
            .json()[0]["read"],
        1
    );
    let more = "2,Lee, J,1,2026-01-01,\r\n3,C,1\r\n4,\"5\" nails\",1,2026-01-01,true\r\n=1+1,D,1,2026-01-01,true\r\n6,E,1,2026-01-01,no\r\n";
    for expected in [[1, 1, 0, 0, 4], [0, 2, 0, 0, 4]] {
        let finished = desk.ingest(&pipeline, format!("{three_lines}{more}"), &[]);
        finished.assert_fails(1, &["4 of 6 records were not applied"]);
        assert_eq!(counts(&report(&finished)), expected);
    }
    assert_eq!(
        desk.people(),
        ["1|two\r\nlines|1.00|2026-01-01|t", "6|E|1.00|2026-01-01|f"]
    );
    let failures = run(&["failures", "list", &pipeline, "--json"]).json();
    let starts = [
        "record 2, on line 4, has 6 fields",
        "record 3, on line 5, has 3 fields",
        "record 4, on line 6, has text after",
        "id ($.Id)",
    ];
    assert!(
        failures.len() == 4
            && column(&failures, "message")
                .iter()
                .zip(starts)
                .all(|(message, start)| message.starts_with(start)),
        "{failures:?}"
    );
    let listed = run(&["failures", "list", &pipeline, "--csv"]).stdout;
    assert!(
        listed.lines().count() == 5 && listed.contains(",\"'=1+1\","),
        "{listed}"
    );

    let corrected = desk.save(
        "corrected.json",
        r#"{"Id": 3, "Name": "C", "Pay": 1, "Day": null, "Paid": null}"#,
    );
    assert_eq!(
        run(&[
            "failures",
            "retry",
            &pipeline,
            &failures[1]["id"].to_string(),
            "--payload",
            &corrected,
            "--json"
        ])
        .json()[0]["applied"],
        1
    );
}

#[test]
fn json_comes_as_lines_an_array_or_one_document_and_shares_ids_with_a_topic() {
    let world = World::new(1);
    let sources = format!(
        "{{ name: live, kafka: {{ topics: [{}] }}, event: {{ id: $.id }} }}, {{ name: old, files: {{}}, event: {{ id: $.id, scope: live }} }}",
        world.topic.name
    );
    let pipeline = world.write_text(&format!(
        "name: {}\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: '{}' }}\nsources: [{sources}]\nhandlers:{ADD}\nlimits: {{ event_bytes: 1KiB }}",
        world.topic.name, world.db.url, world.topic.brokers
    ));
    world.topic.send(events(0..2));
    run(&["run", &pipeline, "--until-idle", "--json"]).json();
    let joined = |ids, separator: &str| events(ids).collect::<Vec<_>>().join(separator);
    let ingest = |text: String| run(&["ingest", &pipeline, &world.write_text(&text), "--json"]);
    for (text, expected) in [
        (
            format!("\u{feff}{}\r\n\r\n", joined(0..4, "\r\n")),
            [2, 2, 0, 0, 0],
        ),
        (format!("[\n{}\n]", joined(3..6, ",\n")), [2, 1, 0, 0, 0]),
        (format!("[{}]", joined(5..7, ",")), [1, 1, 0, 0, 0]),
        (
            joined(7..8, "").replace('{', "{\n").replace(',', ",\n"),
            [1, 0, 0, 0, 0],
        ),
        (
            format!(
                "{{\"id\n{}\n\"{}\"\n{}",
                joined(8..9, ""),
                "x".repeat(5000),
                joined(9..10, "")
            ),
            [2, 0, 0, 0, 2],
        ),
    ] {
        assert_eq!(counts(&report(&ingest(text.clone()))), expected, "{text}");
    }
    ingest(format!("[{},\n{{]", joined(20..22, ",\n")))
        .assert_fails(1, &["record 3 is not valid JSON", "line 3"]);
    ingest(format!("[\"{}\"]", "x".repeat(50_000)))
        .assert_fails(1, &["record 1 has more than 1024 bytes"]);
    let piped = format!(
        "echo '{}' | gzip | '{}' ingest {pipeline} -",
        joined(10..11, ""),
        env!("CARGO_BIN_EXE_counterfoil")
    );
    assert!(
        Command::new("sh")
            .args(["-c", &piped])
            .output()
            .unwrap()
            .status
            .success()
    );
    world.topic.send(events(2..12));
    assert_eq!(
        (
            counts(&run(&["run", &pipeline, "--until-idle", "--json"]).json()[0]),
            world.total()
        ),
        ([1, 9, 0, 0, 0], 12)
    );
}

#[test]
fn a_corrected_file_reports_conflicts_or_overwrites() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    desk.ingest(&pipeline, CLEAN, &[]).json();
    let finished = desk.ingest(
        &pipeline,
        format!("{}4,D,1,2026-01-01,true", CLEAN.replace("Zoë", "Zoe")),
        &[],
    );
    assert_eq!(
        (
            finished.code,
            counts(&report(&finished)),
            &*desk.people()[0]
        ),
        (Some(1), [1, 2, 1, 0, 0], ROWS[0])
    );

    let desk = Desk::new();
    let one_row = "\n  - { name: file, upsert: person, key: [id], values: { id: file.record, name: file.stem, pay: $.Pay } }";
    let pipeline = desk.pipeline(
        "files: {}, format: csv, conflicts: apply, event: { id: file.name }",
        one_row,
    );
    for (pay, applied) in [(1, 1), (2, 1), (2, 0)] {
        assert_eq!(
            desk.ingest(&pipeline, format!("Pay\n{pay}"), &[]).json()[0]["applied"],
            applied
        );
    }
    assert_eq!(desk.people(), ["1|people|2.00|NULL|NULL"]);
    run(&["ingest", &pipeline, "-"]).assert_fails(2, &["--name"]);
}

#[test]
fn a_short_row_is_no_precedent_and_a_second_header_makes_no_title_of_what_is_above_it() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(CSV, PEOPLE);
    let short = format!("{}4,7,2026-01-01,true,\n", CLEAN.replace('\n', ",\n"));
    assert_eq!(
        counts(&report(&desk.ingest(&pipeline, short, &[]))),
        [3, 0, 0, 0, 1]
    );
    assert_eq!(
        counts(&report(&desk.ingest(
            &pipeline,
            format!("{CLEAN}9,N,NaN,2026-01-01,true"),
            &[]
        ))),
        [0, 3, 0, 0, 1]
    );
    let joined = format!("{CLEAN}Id,Name,Pay,Day,Paid,More\n5,E,1,2026-01-01,true,x");
    assert_eq!(
        counts(&report(&desk.ingest(&pipeline, joined, &[]))),
        [0, 3, 0, 0, 2]
    );
}

fn ones(count: i64) -> String {
    (0..count).fold("key,amount\n".to_owned(), |text, number| {
        text + &format!("{},1\n", number % 10)
    })
}

#[test]
fn a_file_stays_until_all_of_it_has_committed_and_a_kill_applies_nothing_twice() {
    let desk = Desk::new();
    let source = "files: { paths: ['HERE/**/*.csv'], settle: 0, move_to: HERE/done }, format: csv, event: { id: [file.hash, file.record] }";
    let pipeline = desk.pipeline(source, &format!("{ADD}\nbatch: {{ max_events: 100 }}"));
    desk.db.run("INSERT INTO total VALUES (99, 0)");
    desk.save("a.csv", format!("{}99,1\n", ones(1000)));
    let mut holder = crate::support::database::connect(&desk.db.url);
    holder
        .batch_execute("BEGIN; SELECT FROM total FOR UPDATE")
        .unwrap();
    let total = || desk.db.number("SELECT sum(amount) FROM total");
    let process = Process::start(&["run", &pipeline]);
    wait_until("all but the last record is in", || total() == 1000);
    drop((process, holder));
    assert!(desk.path("a.csv").exists());
    desk.db
        .run("UPDATE counterfoil.file SET leased_until = now()");
    assert_eq!(
        counts(&run(&["run", &pipeline, "--until-idle", "--json"]).json()[0]),
        [1, 1000, 0, 0, 0]
    );
    assert_eq!(
        (
            total(),
            desk.path("a.csv").exists(),
            desk.path("done/a.csv").exists()
        ),
        (1001, false, true)
    );
}

#[test]
fn two_replicas_share_a_folder_and_take_only_files_that_are_whole() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(
        "files: { paths: ['HERE/*.csv*'], settle: 1h }, format: csv, event: { id: [file.name, file.record] }",
        ADD,
    );
    let start = || Process::start(&["run", &pipeline, "--listen", "127.0.0.1:0", "--json"]);
    desk.save("growing.csv", ones(1));
    let waiting = start();
    waiting.wait_for_log("consuming");
    wait_until("it has had time to look", || {
        desk.db.number("SELECT count(*) FROM counterfoil.replica WHERE seen_at > (SELECT max(applied_at) FROM counterfoil.migration) + '1.5s'") > 0
    });
    assert_eq!(counts(&waiting.stop()), [0; 5]);

    std::fs::write(
        &pipeline,
        std::fs::read_to_string(&pipeline)
            .unwrap()
            .replace("1h", "200ms"),
    )
    .unwrap();
    let replicas = [start(), start()];
    desk.save("upload.csv.part", ones(7));
    desk.save("wrong.csv", "key,amuont\n1,1");
    (0..8).for_each(|number| _ = desk.save(&format!("{number}.csv"), ones(500)));
    let total = || desk.db.number("SELECT sum(amount) FROM total");
    wait_until("the good ones are loaded", || {
        desk.db.number("SELECT count(*) FROM counterfoil.files") == 9
    });
    wait_until("status names the other", || {
        run(&["status", &pipeline])
            .stdout
            .contains("wrong.csv: its header, on line 1, has no column amount")
    });
    assert_eq!(total(), 4001);
    std::fs::rename(desk.path("upload.csv.part"), desk.path("wrong.csv")).unwrap();
    wait_until("it is loaded too", || total() == 4008);
    replicas.iter().for_each(Process::wait_for_no_pause);
    assert_eq!(replicas.map(|replica| counts(&replica.stop())[1]), [0, 0]);
}

#[test]
fn a_closed_output_changes_neither_the_work_nor_the_exit_status() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(
        "files: {}, format: csv, event: { id: [file.name, file.record] }",
        ADD,
    );
    let unread = |arguments: &[&str]| {
        let (_, closed) = std::io::pipe().unwrap();
        Command::new(env!("CARGO_BIN_EXE_counterfoil"))
            .args(arguments)
            .stdout(closed)
            .output()
            .unwrap()
            .status
            .code()
    };
    let first = desk.save("a.csv", ones(1));
    let second = desk.save("b.csv", format!("{}1,x\n", ones(2)));
    assert_eq!(unread(&["ingest", &pipeline, &first, &second]), Some(1));
    assert_eq!(desk.db.number("SELECT sum(amount) FROM total"), 3);
    assert_eq!(unread(&["failures", "list", &pipeline]), Some(0));
}

#[test]
fn a_file_has_the_same_name_whether_it_is_piped_or_not() {
    let desk = Desk::new();
    let pipeline = desk.pipeline(
        "files: {}, format: csv, event: { id: [file.name, file.record] }",
        ADD,
    );
    let path = desk.save("a.csv.gz", gzip(&ones(3)));
    run(&["ingest", &pipeline, &path, "--json"]).json();
    let piped = Command::new(env!("CARGO_BIN_EXE_counterfoil"))
        .args(["ingest", &pipeline, "-", "--name", &path, "--json"])
        .stdin(std::fs::File::open(&path).unwrap())
        .output();
    assert_eq!(
        counts(&serde_json::from_slice(&piped.unwrap().stdout).unwrap()),
        [0, 3, 0, 0, 0]
    );
}

#[test]
fn a_folder_that_cannot_be_read_pauses_unless_only_a_wildcard_leads_to_it() {
    let desk = Desk::new();
    let set_mode = |mode| {
        std::fs::set_permissions(desk.path("drop"), PermissionsExt::from_mode(mode)).unwrap()
    };
    std::fs::create_dir(desk.path("drop")).unwrap();
    set_mode(0o300);
    // Root reads any folder, unless it gives up its capabilities.
    let is_root = std::fs::read_dir(desk.path("drop")).is_ok();
    let launcher: &[&str] = if is_root {
        &["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    } else {
        &[]
    };
    let [named, matched] = ["drop", "**"].map(|folder| {
        let source = format!(
            "files: {{ paths: ['HERE/{folder}/*.csv'] }}, format: csv, event: {{ id: $.key }}"
        );
        let arguments = [
            env!("CARGO_BIN_EXE_counterfoil"),
            "run",
            &desk.pipeline(&source, ADD),
            "--until-idle",
        ];
        let output = Command::new("env")
            .args(launcher)
            .args(arguments)
            .output()
            .unwrap();
        Finished {
            code: output.status.code(),
            stdout: String::new(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    });
    set_mode(0o700);
    named.assert_fails(
        1,
        &[
            "file_refused",
            "drop cannot be read",
            "let this user read it",
        ],
    );
    matched.assert_fails(0, &["a folder is passed over", "drop cannot be read"]);
}
