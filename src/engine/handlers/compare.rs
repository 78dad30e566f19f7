//! Compares keys and ranks as Postgres does. Types whose text has one spelling and a known order
//! are compared here; for the rest, Postgres is asked.

use super::{Fault, Task};
use crate::model::key::Key;
use crate::model::value::Kind;
use crate::pg::Db;
use crate::plan::operand::{Operand, Question};
use crate::plan::statement::{list, relation};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Ordinal<'a> {
    Number(i128),
    Bytes(&'a str),
}

fn ordinal<'a>(operand: &Operand, text: &'a str) -> Ordinal<'a> {
    match (&operand.kind, text) {
        (Kind::Integer { .. }, _) => text.parse::<i64>().map_or(Ordinal::Bytes(text), |number| {
            Ordinal::Number(number.into())
        }),
        (Kind::Date | Kind::Timestamp { .. }, "infinity") => Ordinal::Number(i128::MAX),
        (Kind::Date | Kind::Timestamp { .. }, "-infinity") => Ordinal::Number(i128::MIN),
        // The fields have fixed widths, so their digits in a row are in order.
        (Kind::Date | Kind::Timestamp { .. }, _) => {
            let digits = text
                .bytes()
                .filter(u8::is_ascii_digit)
                .take(30)
                .fold(0, |all, digit| all * 10 + i128::from(digit - b'0'));
            Ordinal::Number(if text.ends_with("BC") {
                digits - 10i128.pow(30)
            } else {
                digits
            })
        }
        _ => Ordinal::Bytes(text),
    }
}

/// Sorts as a decimal does, if it has only digits and a point. A change feed's positions are such.
fn unsigned(text: &str) -> Option<(usize, &str, &str)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let whole = whole.trim_start_matches('0');
    (is_digits(whole) && is_digits(fraction))
        .then(|| (whole.len(), whole, fraction.trim_end_matches('0')))
}

/// The operands' texts for each chosen task in turn.
pub fn cells<'a>(tasks: &[Task<'a>], chosen: &[usize], operands: &[Operand]) -> Vec<&'a str> {
    let of_task = |&task: &usize| {
        let row = &tasks[task].step.row;
        operands
            .iter()
            .map(move |operand| row.cell(operand.value).unwrap_or_default())
    };
    let mut cells = Vec::with_capacity(chosen.len() * operands.len());
    cells.extend(chosen.iter().flat_map(of_task));
    cells
}

/// Numbers the rows of `cells` so that equal rows share a number and, if the question is one of
/// order, a greater row has a greater number.
pub async fn classes(
    db: Db<'_>,
    handler: usize,
    operands: &[Operand],
    cells: &[&str],
    question: Question,
) -> Result<Vec<u32>, Fault> {
    if cells.is_empty() {
        return Ok(Vec::new());
    }
    if operands.iter().all(|operand| operand.answers(question)) {
        return Ok(classes_of_text(operands, cells));
    }
    if let [only] = operands
        && only.is_own_text
        && only.cast == "::pg_catalog.\"numeric\""
        && let Some(numbers) = cells
            .iter()
            .map(|text| unsigned(text))
            .collect::<Option<Vec<_>>>()
    {
        return Ok(dense_ranks(numbers.into_iter()));
    }
    let select = format!(
        "dense_rank() OVER (ORDER BY {})::int4",
        list(operands, Operand::expression)
    );
    ask(db, handler, operands, cells, &select)
        .await?
        .iter()
        .map(|row| Ok(row.try_get::<_, i32>(0)? as u32))
        .collect()
}

/// A key for each row of `cells`, the same for equal rows in any transaction.
pub async fn digests(
    db: Db<'_>,
    handler: usize,
    operands: &[Operand],
    cells: &[&str],
) -> Result<Vec<Key>, Fault> {
    let digest = |row: &[&str]| {
        Key::digest(
            "values",
            &row.iter()
                .map(|text| text.as_bytes())
                .collect::<smallvec::SmallVec<[_; 4]>>(),
        )
    };
    if operands
        .iter()
        .all(|operand| operand.answers(Question::Equality))
    {
        return Ok(cells.chunks(operands.len()).map(digest).collect());
    }
    let select = format!(
        "ARRAY[{}]",
        list(operands, |operand| format!(
            "({}) COLLATE \"C\"",
            operand.canonical_expression()
        ))
    );
    ask(db, handler, operands, cells, &select)
        .await?
        .iter()
        .map(|row| Ok(digest(&row.try_get::<_, Vec<&str>>(0)?)))
        .collect()
}

async fn ask(
    db: Db<'_>,
    handler: usize,
    operands: &[Operand],
    cells: &[&str],
    select: &str,
) -> Result<Vec<tokio_postgres::Row>, Fault> {
    let values: Vec<usize> = operands.iter().map(|operand| operand.value).collect();
    let column = |index| {
        cells
            .chunks(operands.len())
            .map(|row| Some(row[index]))
            .collect()
    };
    let columns: Vec<_> = (0..operands.len()).map(column).collect();
    let sql = format!(
        "SELECT {select} FROM {} ORDER BY e.n",
        relation(&values, true)
    );
    db.query_columns(&sql, &columns)
        .await
        .map_err(|error| Fault::from_statement(error, &[], Some(handler), None))
}

fn classes_of_text(operands: &[Operand], cells: &[&str]) -> Vec<u32> {
    match operands {
        // One integer is the usual key and the usual rank, and sorts several times faster.
        [
            Operand {
                kind: Kind::Integer { .. },
                ..
            },
        ] if let Ok(numbers) = cells
            .iter()
            .map(|text| text.parse())
            .collect::<Result<Vec<i64>, _>>() =>
        {
            dense_ranks(numbers.into_iter())
        }
        [only] => dense_ranks(cells.iter().map(|text| ordinal(only, text))),
        _ => {
            let ordinals: Vec<Ordinal> = cells
                .iter()
                .zip(operands.iter().cycle())
                .map(|(text, operand)| ordinal(operand, text))
                .collect();
            dense_ranks(ordinals.chunks(operands.len()))
        }
    }
}

fn dense_ranks<T: Ord>(values: impl Iterator<Item = T>) -> Vec<u32> {
    let mut rows: Vec<(T, usize)> = values.zip(0..).collect();
    rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut classes = vec![0; rows.len()];
    for (equal, class) in rows.chunk_by(|a, b| a.0 == b.0).zip(1..) {
        for (_, row) in equal {
            classes[*row] = class;
        }
    }
    classes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::value::PgType;

    fn operand(kind: Kind) -> Operand {
        Operand::new(
            0,
            &PgType {
                kind,
                ..PgType::identifier()
            },
        )
    }

    #[test]
    fn orders_unsigned_decimals_by_value() {
        let decimals = ["10", "9.5", "09.50", "0", "9.05", "100.0"].map(unsigned);
        assert_eq!(dense_ranks(decimals.into_iter()), [4, 3, 3, 1, 2, 5]);
        assert_eq!(["-1", "1e3", "NaN"].map(unsigned), [None; 3]);
    }

    #[test]
    fn orders_integers_and_times_by_value() {
        let integers = [
            "10",
            "-2",
            "9007199254740993",
            "9",
            "9007199254740992",
            "10",
        ];
        assert_eq!(
            classes_of_text(&[operand(Kind::Integer { bits: 64 })], &integers),
            [3, 1, 5, 2, 4, 3]
        );
        let times = [
            "-infinity",
            "0001-12-31 22:00:00.000000+00 BC",
            "0001-01-01 00:00:00.000000+00",
            "9999-12-31 23:59:59.999999+00",
            "10000-01-01 00:00:00.000000+00",
            "infinity",
        ];
        assert_eq!(
            classes_of_text(
                &[operand(Kind::Timestamp {
                    zoned: true,
                    precision: 6
                })],
                &times
            ),
            [1, 2, 3, 4, 5, 6]
        );
    }
}
