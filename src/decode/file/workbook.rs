//! One sheet of an .xlsx workbook, as the CSV that a careful person would save.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::piece::Unreadable;
use crate::config::{Csv, suggest};

/// Of the workbook unpacked, and again of the CSV. Its shared strings are held in memory.
const MOST_BYTES: u64 = 512 << 20;

type Workbook<'a> = Xlsx<BufReader<&'a File>>;

/// The sheet's name, and a temporary file.
pub fn as_csv(file: &File, settings: &Csv) -> Result<(String, File), Unreadable> {
    require_small(file)?;
    let mut workbook = Xlsx::new(BufReader::new(file)).map_err(damaged)?;
    let sheet = choose(&mut workbook, settings.sheet.as_deref())?;
    let csv = write(&mut workbook, &sheet, settings)?;
    Ok((sheet, csv))
}

/// The library's messages can quote a cell.
fn damaged(_: impl Display) -> Unreadable {
    Unreadable::new(
        "it is a ZIP archive, and no whole .xlsx workbook",
        "unpack it, or save it again as .xlsx or CSV",
    )
}

fn too_large() -> Unreadable {
    Unreadable::new(
        format!(
            "it is a workbook that unpacks to more than {} MiB",
            MOST_BYTES >> 20
        ),
        "save it as CSV",
    )
}

/// By unpacking it, since the sizes that an archive states may be false.
fn require_small(file: &File) -> Result<(), Unreadable> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let mut room = MOST_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        if part.size() > room {
            return Err(too_large());
        }
        let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(damaged)?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(())
}

/// The one that is named, or else the only one that is shown and has a value.
fn choose(workbook: &mut Workbook, named: Option<&str>) -> Result<String, Unreadable> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(name) = named {
        if sheets.iter().any(|sheet| sheet.name == name) {
            return Ok(name.to_owned());
        }
        let fix = suggest(name, sheets.iter().map(|sheet| sheet.name.as_str()));
        return Err(Unreadable::new(format!("it has no sheet `{name}`"), fix));
    }
    let mut filled = Vec::new();
    for sheet in sheets {
        if sheet.visible == SheetVisible::Visible && width(workbook, &sheet.name)? > 0 {
            filled.push(sheet.name);
        }
    }
    match &filled[..] {
        [] => Err(Unreadable::new("it is empty", "give it a header, at least")),
        [only] => Ok(only.clone()),
        [first, second, ..] => Err(Unreadable::new(
            format!("it has several sheets, such as `{first}` and `{second}`"),
            "name one with `csv.sheet`",
        )),
    }
}

/// Up to the last column with a value. The size that a sheet states counts cells that are only formatted.
fn width(workbook: &mut Workbook, sheet: &str) -> Result<u32, Unreadable> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut width = 0;
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        if *cell.get_value() != DataRef::Empty {
            width = width.max(cell.get_position().1.saturating_add(1));
        }
    }
    Ok(width)
}

fn write(workbook: &mut Workbook, sheet: &str, settings: &Csv) -> Result<File, Unreadable> {
    let mut grid = Grid {
        last_column: width(workbook, sheet)?.saturating_sub(1),
        out: BufWriter::new(tempfile::tempfile()?),
        delimiter: settings.delimiter.unwrap_or(b','),
        at: None,
        room: MOST_BYTES,
    };
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        match text_of(&cell.value, settings.decimal.unwrap_or('.')) {
            Some(text) => grid.put(cell.pos, &text)?,
            None if cell.formula.is_some() => {
                let (row, column) = cell.pos;
                return Err(Unreadable::new(
                    format!(
                        "row {}, column {} has a formula that was never worked out",
                        u64::from(row) + 1,
                        u64::from(column) + 1
                    ),
                    "open the workbook in a spreadsheet, and save it",
                ));
            }
            None => {}
        }
    }
    grid.end_row()?;
    Ok(grid
        .out
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?)
}

/// Writes cells in their order, with the empty ones between them.
struct Grid {
    out: BufWriter<File>,
    delimiter: u8,
    last_column: u32,
    /// The row and the column of the last cell.
    at: Option<(u32, u32)>,
    room: u64,
}

impl Grid {
    fn put(&mut self, (row, column): (u32, u32), text: &str) -> Result<(), Unreadable> {
        let (last_row, last_column) = self.at.unwrap_or_default();
        if self.at >= Some((row, column)) {
            return Err(damaged("its cells are out of order"));
        }
        if row > last_row {
            self.end_row()?;
            self.repeat(b'\n', row - last_row)?;
            self.repeat(self.delimiter, column)?;
        } else {
            self.repeat(self.delimiter, column - last_column)?;
        }
        let quoted = format!("\"{}\"", text.replace('"', "\"\""));
        self.spend(quoted.len() as u64)?;
        self.at = Some((row, column));
        Ok(self.out.write_all(quoted.as_bytes())?)
    }

    fn end_row(&mut self) -> Result<(), Unreadable> {
        let (_, column) = self.at.unwrap_or((0, self.last_column));
        self.repeat(self.delimiter, self.last_column.saturating_sub(column))
    }

    fn repeat(&mut self, byte: u8, times: u32) -> Result<(), Unreadable> {
        self.spend(times.into())?;
        (0..times).try_for_each(|_| self.out.write_all(&[byte]))?;
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Unreadable> {
        self.room = self.room.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

/// What the cell holds, however it is shown. `None` if it is empty.
fn text_of(value: &DataRef, decimal: char) -> Option<String> {
    Some(match value {
        DataRef::Empty => return None,
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => {
            // A spreadsheet keeps 15 digits. The rest is the noise of binary fractions.
            let rounded = format!("{number:.14e}").parse().unwrap_or(*number);
            let exact = if number.fract() == 0.0 {
                *number
            } else {
                rounded
            };
            exact.to_string().replace('.', &decimal.to_string())
        }
        DataRef::Bool(value) => value.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(time) => time_text(time),
        DataRef::Error(error) => error.to_string(),
    })
}

fn time_text(time: &ExcelDateTime) -> String {
    /// The year 10000.
    const END_OF_TIME: f64 = 2_958_466.0;
    let days = time.as_f64();
    if !(0.0..END_OF_TIME).contains(&days) {
        return days.to_string();
    }
    let clock = |millis: u64| {
        let seconds = millis / 1000;
        let whole = format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
        match millis % 1000 {
            0 => whole,
            rest => format!("{whole}.{rest:03}"),
        }
    };
    if time.is_duration() || days < 1.0 {
        return clock((days * 86_400_000.0).round() as u64);
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let seconds = 3600 * u64::from(hour) + 60 * u64::from(minute) + u64::from(second);
    match 1000 * seconds + u64::from(milli) {
        0 => format!("{year:04}-{month:02}-{day:02}"),
        millis => format!("{year:04}-{month:02}-{day:02}T{}", clock(millis)),
    }
}
