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
    lines: BTreeSet<u64>,
    /// The first line that looks like a total, and does not add up.
    in_doubt: Option<u64>,
}

#[derive(Default)]
struct Sums {
    by_column: Vec<f64>,
    records: u64,
}

/// Whether the row starts as a total does: with a label, or with nothing.
pub fn may_be(row: &Row) -> bool {
    let first = row.cells().next().unwrap_or_default().trim();
    first.is_empty() || has_word(first)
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
        let Some((first_column, first)) = filled.clone().next() else {
            return;
        };
        let texts = filled.count() - numbers.len();
        let is_labelled = has_word(first);
        let adds_up = |sums: &Sums| sums.explain(&numbers);
        let is_total = match is_labelled {
            true => self.sums.iter().any(adds_up),
            false => {
                let is_set_apart = first_column > 0 && !self.has_blank_starts && texts == 0;
                is_set_apart
                    && self
                        .sums
                        .iter()
                        .filter(|sums| sums.records > 1)
                        .any(adds_up)
            }
        };
        if is_total {
            self.lines.insert(row.line);
            self.sums[1] = Sums::default();
            return;
        }
        if is_labelled && is_bare_label(first) && !numbers.is_empty() {
            let has_a_sum = self.sums.iter().any(|sums| sums.has_any(&numbers));
            if texts == 1 || has_a_sum {
                self.in_doubt.get_or_insert(row.line);
            }
        }
        self.has_blank_starts |= first_column > 0;
        self.sums.iter_mut().for_each(|sums| sums.add(&numbers));
    }

    pub fn lines(self) -> Result<BTreeSet<u64>, Unreadable> {
        match self.in_doubt {
            Some(line) => Err(Unreadable::new(
                format!(
                    "line {line} looks like a total, and not all its numbers are sums of the rows above"
                ),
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

    /// Whether each number is its column's sum or the count of records, and one is a sum.
    fn explain(&self, numbers: &[(usize, f64)]) -> bool {
        let is_explained = |&own: &(usize, f64)| self.is_sum(own) || own.1 == self.records as f64;
        self.has_any(numbers) && numbers.iter().all(is_explained)
    }
}
