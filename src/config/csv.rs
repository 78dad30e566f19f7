//! A source's `csv` section.

use encoding_rs::Encoding;

use super::keys;
use super::reader::{Setting, all};
use super::words::Totals;
use super::yaml::Content;

/// What is `None` is detected in each file.
#[derive(Clone, Debug)]
pub struct Csv {
    pub delimiter: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    pub nulls: Vec<String>,
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    /// Of a workbook.
    pub sheet: Option<String>,
    /// Whether a row that looks like a total is a record all the same.
    pub keeps_totals: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: None,
            encoding: None,
            nulls: vec![String::new()],
            decimal: None,
            thousands: None,
            sheet: None,
            keeps_totals: false,
        }
    }
}

impl Csv {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Csv>()?;
        let delimiter = section.optional("delimiter", |delimiter| {
            delimiter.parsed(
                "one ASCII character in quotes, or the word tab",
                |text| match text.as_bytes() {
                    b"tab" | b"\\t" => Some(b'\t'),
                    &[byte] => Some(byte).filter(|byte| !b"\"\r\n".contains(byte)),
                    _ => None,
                },
            )
        });
        let encoding = section.optional("encoding", |encoding| {
            encoding.parsed(
                "an encoding such as utf-8, utf-16le, windows-1252 or shift_jis",
                |label| Encoding::for_label_no_replacement(label.as_bytes()),
            )
        });
        let null = |item: Setting| match item.content() {
            Content::Null => item.refuse(
                "YAML reads a bare NULL as no value",
                r#"quote it, as in ["", "NULL"]"#,
            ),
            _ => item.expanded(),
        };
        let nulls = section.or("nulls", Self::default().nulls, |nulls| {
            all(nulls.items().into_iter().map(null))
        });
        let decimal = section.optional("decimal", |decimal| read_mark(decimal, ".,"));
        let thousands = section.optional("thousands", |thousands| read_mark(thousands, ".,' "));
        let sheet = section.optional("sheet", Setting::text);
        let totals = section.or("totals", Totals::Skip, Setting::word);
        let decimal = decimal?;
        let thousands = thousands?;
        if decimal.is_some() && decimal == thousands {
            return setting.refuse("`decimal` and `thousands` are the same", "change one");
        }
        let implied_decimal = match thousands {
            Some('.') => Some(','),
            Some(',') => Some('.'),
            _ => None,
        };
        Some(Self {
            delimiter: delimiter?,
            encoding: encoding?,
            nulls: nulls?,
            decimal: decimal.or(implied_decimal),
            thousands,
            sheet: sheet?,
            keeps_totals: totals? == Totals::Keep,
        })
    }
}

/// One of the characters of `marks`.
fn read_mark(setting: Setting, marks: &str) -> Option<char> {
    let quoted: Vec<String> = marks.chars().map(|mark| format!("{mark:?}")).collect();
    let expected = format!("one of {}, in quotes", quoted.join(" "));
    setting.parsed(&expected, |text| {
        text.parse::<char>()
            .ok()
            .filter(|mark| marks.contains(*mark))
    })
}
