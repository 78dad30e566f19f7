//! The results as JUnit XML, which CI servers show: a suite for each file.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::text;
use crate::admin::cases::Report;
use crate::cli::output::printable;
use crate::config::Pipeline;

/// `error` is why the cases after these could not run.
pub fn write(
    to: impl Write,
    pipeline: &Pipeline,
    reports: &[Report],
    error: Option<&str>,
) -> io::Result<()> {
    let mut writer = Writer::new_with_indent(to, ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = totals(&pipeline.name, reports, error.is_some());
    writer
        .create_element("testsuites")
        .with_attributes(totals.iter().map(borrowed))
        .write_inner_content(|writer| {
            for suite in reports.chunk_by(|left, right| left.file == right.file) {
                write_suite(writer, suite)?;
            }
            error.map_or(Ok(()), |error| write_abort(writer, &pipeline.file, error))
        })?;
    writer.get_mut().write_all(b"\n")
}

fn write_suite(writer: &mut Writer<impl Write>, reports: &[Report]) -> io::Result<()> {
    let file = reports.first().map_or("", |report| &report.file);
    writer
        .create_element("testsuite")
        .with_attributes(totals(file, reports, false).iter().map(borrowed))
        .write_inner_content(|writer| {
            reports
                .iter()
                .try_for_each(|report| write_case(writer, report))
        })?;
    Ok(())
}

fn write_case(writer: &mut Writer<impl Write>, report: &Report) -> io::Result<()> {
    let attributes = [
        ("name", legal(&report.name)),
        ("classname", legal(&report.file)),
        ("file", legal(&report.file)),
        ("line", report.line.to_string()),
        ("time", format!("{:.3}", report.seconds)),
    ];
    let case = writer
        .create_element("testcase")
        .with_attributes(attributes.iter().map(borrowed));
    if report.passed {
        return case.write_empty().map(drop);
    }
    let kind = if report.error.is_some() {
        "error"
    } else {
        "failure"
    };
    let details = text::details(report);
    case.write_inner_content(|writer| write_fault(writer, kind, &text::summary(report), &details))?;
    Ok(())
}

/// A case of its own, so that a run which broke off cannot look green.
fn write_abort(writer: &mut Writer<impl Write>, file: &str, error: &str) -> io::Result<()> {
    let lines: Vec<String> = error.lines().map(str::to_owned).collect();
    let summary = lines.first().map_or("", String::as_str);
    writer
        .create_element("testsuite")
        .with_attributes(totals(file, &[], true).iter().map(borrowed))
        .write_inner_content(|writer| {
            writer
                .create_element("testcase")
                .with_attributes([("name", "the cases can run"), ("classname", &*legal(file))])
                .write_inner_content(|writer| write_fault(writer, "error", summary, &lines))
                .map(drop)
        })?;
    Ok(())
}

fn write_fault(
    writer: &mut Writer<impl Write>,
    kind: &str,
    summary: &str,
    lines: &[String],
) -> io::Result<()> {
    let lines: Vec<String> = lines.iter().map(|line| legal(line)).collect();
    writer
        .create_element(kind)
        .with_attribute(("message", &*legal(summary)))
        .write_text_content(BytesText::new(&lines.join("\n")))?;
    Ok(())
}

fn totals(name: &str, reports: &[Report], is_aborted: bool) -> [(&'static str, String); 5] {
    let failed = reports.iter().filter(|report| !report.passed).count();
    let errors = reports
        .iter()
        .filter(|report| report.error.is_some())
        .count();
    let seconds = reports.iter().fold(0.0, |sum, report| sum + report.seconds);
    let aborts = usize::from(is_aborted);
    [
        ("name", legal(name)),
        ("tests", (reports.len() + aborts).to_string()),
        ("failures", (failed - errors).to_string()),
        ("errors", (errors + aborts).to_string()),
        ("time", format!("{seconds:.3}")),
    ]
}

fn borrowed<'a>((name, value): &'a (&str, String)) -> (&'a str, &'a str) {
    (name, value)
}

/// XML has no way to write a control character or these two, not even as a reference.
fn legal(text: &str) -> String {
    printable(text)
        .replace('\u{fffe}', r"\u{fffe}")
        .replace('\u{ffff}', r"\u{ffff}")
}
