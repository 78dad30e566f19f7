//! CSV as people save it. A first reading settles how the file spells things; the second turns each
//! record into a JSON object, spelt as a clean file would have it.

mod booleans;
mod dates;
mod evidence;
mod header;
mod numbers;
mod rows;
mod totals;
mod unspaced;
mod wanted;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;

pub use self::wanted::{content_by_name, wanted};

use self::evidence::Evidence;
use self::header::Header;
use self::rows::{Flaw, Row, Rows};
use self::totals::Totals;
use self::unspaced::Unspaced;
use self::wanted::{Content, Wanted};
use super::piece::{Piece, Sink, Unreadable};
use super::text::Text;
use crate::config::Csv;
use crate::model::json::write_string;

/// How one file is to be read.
pub struct Dialect {
    settings: Csv,
    header: Header,
    /// Up to the last one that has a name.
    columns: Vec<Column>,
    /// Of a record. More than the columns if rows end in separators.
    width: usize,
    decimal: char,
    limit: usize,
    /// The lines of the rows that add up others.
    totals: BTreeSet<u64>,
    pub records: u64,
}

struct Column {
    wanted: Wanted,
    /// Its name as JSON, and a colon.
    member: String,
    is_month_first: bool,
}

impl Dialect {
    /// Reads the whole file.
    pub fn survey(
        text: &Text,
        settings: &Csv,
        wanted: &[Wanted],
        content_by_name: impl Fn(&str) -> Content,
        limit: usize,
    ) -> Result<Self, Unreadable> {
        let header = Header::find(text, settings.delimiter, wanted)?;
        let named = header
            .names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        let column = |(name, index): (&String, Option<usize>)| {
            let unread = || Wanted {
                name: name.clone(),
                is_required: false,
                content: Content::Text,
                omits_null: false,
                is_literal: false,
            };
            let mut wanted = index.map_or_else(unread, |index| wanted[index].clone());
            wanted.content = wanted.content.max(content_by_name(&wanted.name));
            let mut member = String::new();
            write_string(&wanted.name, &mut member);
            Column {
                wanted,
                member: member + ":",
                is_month_first: false,
            }
        };
        let columns: Vec<_> = header
            .names
            .iter()
            .zip(header.match_up(wanted)?)
            .take(named)
            .map(column)
            .collect();
        let mut dialect = Self {
            settings: settings.clone(),
            header,
            columns,
            width: named,
            decimal: '.',
            limit,
            totals: BTreeSet::new(),
            records: 0,
        };

        let mut marks = Evidence::default();
        let mut orders = vec![Evidence::default(); named];
        let mut widths = BTreeMap::new();
        let mut has_comma = false;
        let mut has_any_comma = false;
        let mut may_have_totals = false;
        dialect.records = dialect.each_record(text, |_, row| {
            may_have_totals = may_have_totals || totals::may_be(row);
            if row.width() >= named && row.cells().skip(named).all(|cell| cell.trim().is_empty()) {
                *widths.entry(row.width()).or_insert(0u64) += 1;
                for ((column, cell), order) in
                    dialect.columns.iter().zip(row.cells()).zip(&mut orders)
                {
                    match column.wanted.content {
                        // Once a point is known, only a comma can say anything new.
                        Content::Number
                            if cell.contains(',')
                                || marks.only_first.is_none() && cell.contains('.') =>
                        {
                            let readings = numbers::readings(cell.trim(), settings.thousands);
                            has_comma |= cell.contains(',') && readings[0].is_some();
                            has_any_comma |=
                                cell.contains(',') && readings.iter().any(Option::is_some);
                            marks.note(readings, row.line);
                        }
                        Content::Date if !dates::is_iso(cell) => {
                            order.note(dates::readings(cell.trim()), row.line)
                        }
                        _ => {}
                    }
                }
            }
            ControlFlow::Continue(())
        })?;
        let commonest = widths
            .into_iter()
            .max_by_key(|&(width, rows)| (rows, width == dialect.header.names.len()));
        dialect.width = commonest.map_or(named, |(width, _)| width);
        // Where the point marks thousands, no file has commas between its fields. There 1.250 is as plain as it looks.
        let may_mark_thousands = has_comma || dialect.header.delimiter != b',';
        dialect.decimal = match settings.decimal {
            Some(given) => given,
            // A number's cell has one reading, and says nothing of how the texts beside it are spelt.
            None if text.sheet.is_some() && has_any_comma => {
                return Err(Unreadable::new(
                    "a column of numbers has a text cell with a comma in it",
                    "make that cell a number, or set `csv: { decimal: \",\" }` or `\".\"`",
                ));
            }
            None if text.sheet.is_some() => '.',
            None => marks.decimal_mark(may_mark_thousands)?,
        };
        for (column, order) in dialect.columns.iter_mut().zip(orders) {
            column.is_month_first = order.is_month_first(&column.wanted.name)?;
        }
        if may_have_totals && !settings.keeps_totals {
            let mut totals = Totals::new(dialect.decimal, settings.thousands);
            dialect.each_record(text, |_, row| {
                totals.note(row);
                ControlFlow::Continue(())
            })?;
            dialect.totals = totals.lines()?;
            dialect.records -= dialect.totals.len() as u64;
        }
        Ok(dialect)
    }

    /// What sets the file apart from a clean one.
    pub fn detected(&self, text: &Text) -> Vec<String> {
        let delimiter = match self.header.delimiter {
            b',' => "commas".to_owned(),
            b';' => "semicolons".to_owned(),
            b'\t' => "tabs".to_owned(),
            other => format!("`{}`", char::from(other)),
        };
        let title = self
            .header
            .has_title
            .then(|| format!("the header on line {}", self.header.line));
        let month_first = self
            .columns
            .iter()
            .filter(|column| column.is_month_first)
            .map(|column| format!("the month first in {}", column.wanted.name));
        let decimal = (self.decimal == ',').then(|| "decimal commas".to_owned());
        let is_csv = text.sheet.is_none();
        is_csv
            .then(|| format!("CSV with {delimiter}"))
            .into_iter()
            .chain(title)
            .chain(decimal)
            .chain(month_first)
            .chain(totals::describe(&self.totals))
            .collect()
    }

    pub fn read(&self, text: &Text, sink: Sink) -> Result<(), Unreadable> {
        let mut json = String::new();
        let each = |record, row: &Row| {
            let line = row.line;
            let found = row.width();
            let named = self.columns.len();
            let fits =
                found == self.width && row.cells().skip(named).all(|cell| cell.trim().is_empty());
            let fault = match row.flaw {
                Some(_) => {
                    "has text after a closing quote; double each quote within a quoted field"
                        .to_owned()
                }
                None if !fits => {
                    format!(
                        "has {found} fields, where {} are expected; quote any field that holds the delimiter",
                        self.width
                    )
                }
                None => match self.write(row, &mut json) {
                    Ok(()) => {
                        return sink(Piece {
                            body: json.as_bytes().to_vec(),
                            fault: None,
                        });
                    }
                    Err(name) => format!(
                        "would have its {name} respelt, which is also an id or compared as text; write it as a clean file would"
                    ),
                },
            };
            // Not JSON, so that a retry cannot take it for an event.
            let body = format!(
                "line {line}: {}",
                row.cells()
                    .collect::<Vec<_>>()
                    .join(&char::from(self.header.delimiter).to_string())
            );
            sink(Piece {
                body: body.into_bytes(),
                fault: Some(format!("record {record}, on line {line}, {fault}")),
            })
        };
        self.each_record(text, each).map(drop)
    }

    /// Hands over the rows below the header, but for blank ones, totals and the header again. Returns how many.
    fn each_record(
        &self,
        text: &Text,
        mut take: impl FnMut(u64, &Row) -> ControlFlow<()>,
    ) -> Result<u64, Unreadable> {
        let delimiter = self.header.delimiter;
        let input: Box<dyn BufRead> = match self.header.is_spaced && text.sheet.is_none() {
            true => Box::new(BufReader::new(Unspaced::new(text.reader()?, delimiter))),
            false => Box::new(text.reader()?),
        };
        let mut rows = Rows::new(input, delimiter, self.limit);
        let mut records = 0;
        while let Some(row) = rows.next()? {
            let place = || format!("record {}, on line {},", records + 1, row.line);
            match row.flaw {
                _ if row.line < self.header.line || self.totals.contains(&row.line) => continue,
                Some(Flaw::UnclosedQuote) => {
                    return Err(Unreadable::new(
                        format!("{} has a quote that is never closed", place()),
                        "close it, or double it",
                    ));
                }
                Some(Flaw::TooLarge) => {
                    return Err(Unreadable::new(
                        format!("{} has more than {} bytes", place(), self.limit),
                        "raise limits.event_bytes",
                    ));
                }
                _ if row.is_blank()
                    || row
                        .cells()
                        .map(|cell| cell.trim().trim_start_matches('\u{feff}'))
                        .eq(&self.header.names) =>
                {
                    continue;
                }
                _ => records += 1,
            }
            if take(records, &row).is_break() {
                break;
            }
        }
        Ok(records)
    }

    fn write(&self, row: &Row, json: &mut String) -> Result<(), &str> {
        json.clear();
        json.push('{');
        for (column, cell) in self
            .columns
            .iter()
            .zip(row.cells())
            .filter(|(column, _)| !column.wanted.name.is_empty())
        {
            let cell = if column.wanted.content == Content::Text {
                cell
            } else {
                cell.trim()
            };
            let is_null = self.settings.nulls.iter().any(|null| null == cell);
            if is_null && column.wanted.omits_null {
                continue;
            }
            json.extend([if json.len() > 1 { "," } else { "" }, &column.member]);
            match self.respelt(column, cell) {
                _ if is_null => json.push_str("null"),
                respelt if column.wanted.is_literal && respelt != cell => {
                    return Err(&column.wanted.name);
                }
                respelt => write_string(&respelt, json),
            }
        }
        json.push('}');
        Ok(())
    }

    /// What cannot be respelt is left to fail where it is converted.
    fn respelt<'a>(&self, column: &Column, cell: &'a str) -> Cow<'a, str> {
        let respelt = match column.wanted.content {
            // Exports write it for a missing value, and Postgres would take it as a number that ruins every sum.
            Content::Number if cell.eq_ignore_ascii_case("nan") => Some("no number".to_owned()),
            Content::Number if !cell.bytes().all(|byte| byte.is_ascii_digit()) => {
                // Under a decimal comma, 1.5 is no number, and must not be read as one further on.
                let misfit = || {
                    (self.decimal == ',' && cell.contains('.'))
                        .then(|| format!("{cell} (with a decimal point)"))
                };
                numbers::plain(cell, self.decimal, self.settings.thousands).or_else(misfit)
            }
            Content::Date if !dates::is_iso(cell) => dates::readings(cell)
                .into_iter()
                .nth(column.is_month_first.into())
                .flatten(),
            Content::Boolean => booleans::plain(cell).map(str::to_owned),
            _ => None,
        };
        respelt.map_or(cell.into(), Cow::Owned)
    }
}
