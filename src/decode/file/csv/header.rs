//! Finds a file's delimiter and its header, by the columns that the pipeline reads.

use std::io::Read;

use super::rows::Rows;
use super::wanted::Wanted;
use crate::config::nearest;
use crate::decode::file::piece::Unreadable;
use crate::decode::file::text::Text;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_BYTES: u64 = 1 << 20;
const MOST_TITLE_ROWS: usize = 50;

pub struct Header {
    pub delimiter: u8,
    pub line: u64,
    /// As written, without spaces around them. Some may be empty.
    pub names: Vec<String>,
    /// Whether there is text above it, other than a `sep=` line.
    pub has_title: bool,
    /// Whether a space follows each delimiter, as in a file that was typed.
    pub is_spaced: bool,
}

fn plain(name: &str) -> String {
    name.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
        .to_lowercase()
}

impl Header {
    pub fn find(text: &Text, given: Option<u8>, wanted: &[Wanted]) -> Result<Self, Unreadable> {
        let mut sample = Vec::new();
        text.reader()?.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let hint = match sample.strip_prefix(b"\"").unwrap_or(&sample) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..]
                if delimiter.is_ascii() =>
            {
                Some(*delimiter)
            }
            _ => None,
        };
        let mut best: Option<((usize, usize), Self)> = None;
        for delimiter in given
            .or(hint)
            .map_or(DELIMITERS.to_vec(), |only| vec![only])
        {
            let mut rows = Rows::new(&sample[..], delimiter, usize::MAX);
            let mut above = 0;
            while above <= MOST_TITLE_ROWS
                && let Some(row) = rows.next()?
            {
                if row.is_blank() || hint.is_some() && row.line == 1 {
                    continue;
                }
                let names: Vec<String> = row.cells().map(|name| name.trim().to_owned()).collect();
                let found = wanted
                    .iter()
                    .filter(|column| names.iter().any(|name| plain(name) == plain(&column.name)))
                    .count();
                // Width only chooses between delimiters: a wider row below is another file's header, or ragged.
                let score = (found, names.iter().filter(|name| !name.is_empty()).count());
                if (found > 0 || above == 0)
                    && best.as_ref().is_none_or(|(most, known)| {
                        score > *most && (found > most.0 || known.delimiter != delimiter)
                    })
                {
                    best = Some((
                        score,
                        Self {
                            delimiter,
                            line: row.line,
                            names,
                            has_title: above > 0,
                            is_spaced: row.width() > 1
                                && row.cells().skip(1).all(|name| name.starts_with(' ')),
                        },
                    ));
                }
                above += 1;
            }
        }
        best.map(|(_, header)| header)
            .ok_or_else(|| Unreadable::new("it is empty", "give it a header, at least"))
    }

    /// For each of its columns, the wanted one that it is.
    pub fn match_up(&self, wanted: &[Wanted]) -> Result<Vec<Option<usize>>, Unreadable> {
        let mut matched = vec![None; self.names.len()];
        let mut missing = Vec::new();
        for (index, column) in wanted.iter().enumerate() {
            let places = |is_same: &dyn Fn(&str) -> bool| {
                (0..self.names.len())
                    .filter(|&place| is_same(&self.names[place]))
                    .collect()
            };
            let exact: Vec<usize> = places(&|name| name == column.name);
            match if exact.is_empty() {
                places(&|name| plain(name) == plain(&column.name))
            } else {
                exact
            }[..]
            {
                [place] if matched[place].is_none() => matched[place] = Some(index),
                [_, _, ..] => {
                    return Err(Unreadable::new(
                        format!("line {} has the column {} twice", self.line, column.name),
                        "rename or remove one",
                    ));
                }
                _ if column.is_required => missing.push(column.name.as_str()),
                _ => {}
            }
        }
        let Some(first) = missing.first() else {
            return Ok(matched);
        };
        let spare = self
            .names
            .iter()
            .zip(&matched)
            .filter(|(_, wanted)| wanted.is_none())
            .map(|(name, _)| name.as_str());
        let near = nearest(first, spare).map(|name| format!("did you mean `{name}`? Or else "));
        Err(Unreadable::new(
            format!(
                "its header, on line {}, has no column {}",
                self.line,
                missing.join(", ")
            ),
            format!(
                "{}add it, make its value `optional`, or set `csv.delimiter`",
                near.unwrap_or_default()
            ),
        ))
    }
}
