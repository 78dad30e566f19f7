//! Finds the rows that add up those above them. Loaded as records, they would double a sum.

use std::collections::BTreeSet;

use super::numbers;
use super::rows::Row;
use crate::decode::file::piece::Unreadable;

const WORDS: &[&str] = &[
    "total",
    "totals",
    "subtotal",
    "subtotals",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "zwischensumme",
    "gesamtergebnis",
    "totaal",
    "totale",
    "totales",
    "totaux",
    "somme",
    "suma",
    "summa",
    "razem",
    "Итого",
    "итого",
    "ИТОГО",
    "Всего",
    "всего",
    "合計",
    "合计",
    "总计",
];
const LONGEST_LABEL: usize = 80;
const MOST_LINES_SHOWN: usize = 10;

pub struct Totals {
    decimal: char,
    thousands: Option<char>,
    /// Of all records, and of those since the last total.
    sums: [Sums; 2],
    /// Whether a record has had an empty first cell, so that one is no sign of a total.
    has_blank_starts: bool,
    /// In any record, of cells that are neither empty nor numbers.
    fewest_texts: usize,
    lines: BTreeSet<u64>,
    /// The first line that looks like a total, and may be a record.
    in_doubt: Option<u64>,
}

#[derive(Default)]
struct Sums {
    by_column: Vec<f64>,
    records: u64,
}

enum Verdict {
    Record,
    Total,
    InDoubt,
}

/// Whether the row starts as a total does: with a label, perhaps behind a number, or with nothing.
pub fn may_be(row: &Row) -> bool {
    let mut cells = row.cells().map(str::trim);
    let first = cells.next().unwrap_or_default();
    first.is_empty() || has_word(first) || cells.next().is_some_and(is_word)
}

fn has_word(cell: &str) -> bool {
    cell.len() <= LONGEST_LABEL && cell.split([' ', '-', ':']).any(is_word)
}

fn is_word(text: &str) -> bool {
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether it says nothing but "total", as `Total Oil` does not.
fn is_bare_label(cell: &str) -> bool {
    let is_filler = |word: &str| {
        ["", "grand", "sub"]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(word))
    };
    cell.split([' ', '-', ':'])
        .all(|word| is_word(word) || is_filler(word))
}

/// For a person.
pub fn describe(lines: &BTreeSet<u64>) -> Option<String> {
    let shown: Vec<String> = lines
        .iter()
        .take(MOST_LINES_SHOWN)
        .map(u64::to_string)
        .collect();
    let shown = shown.join(", ");
    Some(match lines.len() {
        0 => return None,
        1 => format!("totals on line {shown}, left out"),
        2..=MOST_LINES_SHOWN => format!("totals on lines {shown}, left out"),
        all => format!("totals on {all} lines, from {shown}, left out"),
    })
}

impl Totals {
    pub fn new(decimal: char, thousands: Option<char>) -> Self {
        Self {
            decimal,
            thousands,
            sums: Default::default(),
            has_blank_starts: false,
            fewest_texts: usize::MAX,
            lines: BTreeSet::new(),
            in_doubt: None,
        }
    }

    pub fn note(&mut self, row: &Row) {
        let cells = row.cells().map(str::trim).enumerate();
        let filled = cells.filter(|(_, cell)| !cell.is_empty());
        let numbers: Vec<(usize, f64)> = filled
            .clone()
            .filter_map(|(column, cell)| Some((column, self.number(cell)?)))
            .collect();
        let is_number = |column| numbers.binary_search_by_key(&column, |own| own.0).is_ok();
        let texts: Vec<&str> = filled
            .clone()
            .filter(|own| !is_number(own.0))
            .map(|own| own.1)
            .collect();
        let starts_blank = filled.clone().next().is_some_and(|(column, _)| column > 0);
        match self.judge(&texts, &numbers, starts_blank) {
            Verdict::Total => {
                self.lines.insert(row.line);
                self.sums[1] = Sums::default();
                return;
            }
            Verdict::InDoubt => _ = self.in_doubt.get_or_insert(row.line),
            Verdict::Record => {}
        }
        self.has_blank_starts |= starts_blank;
        self.fewest_texts = self.fewest_texts.min(texts.len());
        self.sums.iter_mut().for_each(|sums| sums.add(&numbers));
    }

    fn judge(&self, texts: &[&str], numbers: &[(usize, f64)], starts_blank: bool) -> Verdict {
        let adds_up = |least| {
            self.sums
                .iter()
                .any(|sums| sums.records >= least && sums.explain(numbers))
        };
        let nearly_adds_up = || self.sums.iter().any(|sums| sums.has_any_near(numbers));
        match texts {
            _ if numbers.is_empty() => Verdict::Record,
            [] if starts_blank && !self.has_blank_starts && adds_up(2) => Verdict::Total,
            [label, others @ ..] if has_word(label) && is_bare_label(label) => match adds_up(1) {
                true => Verdict::Total,
                false if others.is_empty() || nearly_adds_up() => Verdict::InDoubt,
                false => Verdict::Record,
            },
            // `Total Wine` may be a name. It is a label only where every record says more than its name.
            [label] if has_word(label) && self.fewest_texts > 1 && adds_up(1) => Verdict::Total,
            [label] if has_word(label) && nearly_adds_up() => Verdict::InDoubt,
            _ => Verdict::Record,
        }
    }

    pub fn lines(self) -> Result<BTreeSet<u64>, Unreadable> {
        match self.in_doubt {
            Some(line) => Err(Unreadable::new(
                format!("line {line} looks like a total, but may be a record"),
                "remove it, or if it is a record, set `csv: { totals: keep }`",
            )),
            None => Ok(self.lines),
        }
    }

    fn number(&self, cell: &str) -> Option<f64> {
        numbers::plain(cell, self.decimal, self.thousands)?
            .parse()
            .ok()
    }
}

impl Sums {
    fn add(&mut self, numbers: &[(usize, f64)]) {
        self.records += 1;
        for &(column, number) in numbers {
            if self.by_column.len() <= column {
                self.by_column.resize(column + 1, 0.0);
            }
            self.by_column[column] += number;
        }
    }

    fn is_sum(&self, (column, number): (usize, f64)) -> bool {
        let sum = self.by_column.get(column);
        sum.is_some_and(|sum| (sum - number).abs() <= 1e-9 * number.abs().max(1.0))
    }

    fn has_any(&self, numbers: &[(usize, f64)]) -> bool {
        numbers.iter().any(|&own| own.1 != 0.0 && self.is_sum(own))
    }

    /// A spreadsheet adds up more digits than it shows.
    fn has_any_near(&self, numbers: &[(usize, f64)]) -> bool {
        let is_near = |&(column, number): &(usize, f64)| {
            let slack = (0.005 * self.records as f64).min(0.01 * number.abs());
            self.by_column
                .get(column)
                .is_some_and(|sum| (sum - number).abs() < slack)
        };
        numbers.iter().any(is_near)
    }

    /// Whether each number is its column's sum or the count of records, and one is a sum.
    fn explain(&self, numbers: &[(usize, f64)]) -> bool {
        let is_explained = |&own: &(usize, f64)| self.is_sum(own) || own.1 == self.records as f64;
        self.has_any(numbers) && numbers.iter().all(is_explained)
    }
}
