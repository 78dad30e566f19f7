//! A source's `files` and `csv` sections.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;

use super::reader::{Setting, all};
use super::yaml::Content;

#[derive(Clone, Debug)]
pub struct Files {
    /// Patterns to watch. With none, the source is only for `ingest`.
    pub paths: Vec<String>,
    /// How long a file must have been left alone.
    pub settle: Duration,
    pub move_to: Option<PathBuf>,
}

/// What is `None` is detected in each file.
#[derive(Clone, Debug)]
pub struct Csv {
    pub delimiter: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    pub nulls: Vec<String>,
    pub decimal: Option<char>,
    pub thousands: Option<char>,
}

impl Files {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["paths", "settle", "move_to"])?;
        let pattern = |path: Setting| {
            path.parsed("a pattern such as import/*.csv", |text| {
                glob::Pattern::new(text).ok().map(|_| text.to_owned())
            })
        };
        let paths = section.or("paths", Vec::new(), |paths| paths.list(pattern));
        let settle = section.or("settle", Duration::from_secs(5), |settle| {
            match &*settle.text()? {
                "0" | "0s" => Some(Duration::ZERO),
                _ => settle.duration_or("0, or "),
            }
        });
        let move_to = section.optional("move_to", Setting::text);
        if let Some(idle) = section
            .get("settle")
            .or(section.get("move_to"))
            .filter(|_| section.get("paths").is_none())
        {
            return idle.refuse(
                format!(
                    "`{}` is only for files that are watched, and not for `ingest`",
                    idle.key
                ),
                "add `paths: [import/*.csv]`, or remove it",
            );
        }
        Some(Self {
            paths: paths?,
            settle: settle?,
            move_to: move_to?.map(PathBuf::from),
        })
    }
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: None,
            encoding: None,
            nulls: vec![String::new()],
            decimal: None,
            thousands: None,
        }
    }
}

impl Csv {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section =
            setting.section(&["delimiter", "encoding", "nulls", "decimal", "thousands"])?;
        let one_of = |setting: Setting, choices: &str| {
            let expected = format!(
                "one of {}, in quotes",
                choices
                    .chars()
                    .map(|choice| format!("{choice:?}"))
                    .collect::<Vec<_>>()
                    .join(" ")
            );
            setting.parsed(&expected, |text| {
                text.parse::<char>()
                    .ok()
                    .filter(|choice| choices.contains(*choice))
            })
        };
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
        let decimal = section.optional("decimal", |decimal| one_of(decimal, ".,"));
        let thousands = section.optional("thousands", |thousands| one_of(thousands, ".,' "));
        let decimal = decimal?;
        let thousands = thousands?;
        if decimal.is_some() && decimal == thousands {
            return setting.refuse("`decimal` and `thousands` are the same", "change one");
        }
        let implied = thousands.and_then(|mark| {
            [('.', ','), (',', '.')]
                .into_iter()
                .find(|(known, _)| *known == mark)
        });
        Some(Self {
            delimiter: delimiter?,
            encoding: encoding?,
            nulls: nulls?,
            decimal: decimal.or(implied.map(|(_, mark)| mark)),
            thousands,
        })
    }
}
