//! Reads one sheet of an xlsx file.

use std::io::{self, Cursor, Read};

use anyhow::{Context, ensure};
use calamine::{DataRef, Reader, SheetType, SheetVisible, Style, Xlsx};
use zip::ZipArchive;

use super::{grid::Grid, header};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// A spreadsheet keeps 15 digits of a number.
const MAX_EXACT_NUMBER: f64 = 1e15;
const DAMAGED: &str = "it is damaged, or is no xlsx file";

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub(super) fn read(
    bytes: &[u8],
    key: Option<&str>,
    sheet: Option<&str>,
    notes: &mut Vec<String>,
) -> anyhow::Result<Grid> {
    check_unpacked_size(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).context(DAMAGED)?;
    let sheets = workbook.sheets_metadata().iter().filter(|it| it.typ == SheetType::WorkSheet);
    let shown = sheets.filter(|it| sheet.is_some() || it.visible == SheetVisible::Visible);
    let names: Vec<_> = shown.map(|it| it.name.clone()).collect();
    if let Some(wanted) = sheet {
        let name = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        let missing = || format!("it has no sheet '{wanted}', only {}", names.join(", "));
        return read_sheet(&mut workbook, name.with_context(missing)?);
    }
    let mut first = None;
    for name in &names {
        let grid = read_sheet(&mut workbook, name)?;
        if header::find(&grid.rows, key).is_some() {
            if names.len() > 1 {
                notes.push(format!("Only the sheet '{name}' is read; --sheet chooses another."));
            }
            return Ok(grid);
        }
        first.get_or_insert(grid);
    }
    Ok(first.unwrap_or_default())
}

/// The sizes that the file states can be false, so it is also unpacked once, into nothing.
fn check_unpacked_size(bytes: &[u8]) -> anyhow::Result<()> {
    let too_large =
        || format!("it unpacks to more than {} MiB; split it", MAX_UNPACKED_BYTES >> 20);
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context(DAMAGED)?;
    let mut room = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let member = archive.by_index(index).context(DAMAGED)?;
        ensure!(member.size() <= room, too_large());
        let size = io::copy(&mut member.take(room + 1), &mut io::sink()).context(DAMAGED)?;
        room = room.checked_sub(size).with_context(too_large)?;
    }
    Ok(())
}

/// Goes cell by cell, since a whole range takes memory for all the empty cells within it.
fn read_sheet(workbook: &mut Workbook, name: &str) -> anyhow::Result<Grid> {
    let mut grid = Grid::default();
    let mut cells = workbook.worksheet_cells_reader(name).context(DAMAGED)?;
    while let Some((cell, style)) = cells.next_cell_with_style_id().context(DAMAGED)? {
        let (row, column) = cell.get_position();
        let text = text_of(cell.get_value(), cells.styles().get(style));
        grid.set(row.saturating_add(1), column as usize, &text)?;
    }
    drop(cells);
    for merged in workbook.merge_cells_by_sheet_name(name).context(DAMAGED)? {
        let [first, last] = [merged.start.0, merged.end.0].map(|row| row.saturating_add(1));
        grid.fill_down(first, last, merged.start.1 as usize)?;
    }
    Ok(grid)
}

fn text_of(value: &DataRef, style: Option<&Style>) -> String {
    match value {
        DataRef::Empty => String::new(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::Error(error) => error.to_string(),
        DataRef::Int(number) => number_text(*number as f64, style),
        DataRef::Float(number) => number_text(*number, style),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as u64;
            format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
    }
}

/// Keeps the leading zeros of a format such as `0000000`, and shows where digits have been lost.
fn number_text(number: f64, style: Option<&Style>) -> String {
    if number.abs() >= MAX_EXACT_NUMBER {
        return format!("{number:E}").replace('E', "E+");
    }
    // Rounding to 15 digits hides the error of a sum such as 0.1 + 0.2, as a spreadsheet does.
    let number: f64 = format!("{number:.14e}").parse().unwrap_or(number);
    let format = style.and_then(|style| style.number_format.as_ref()).map(|it| &it.format_code);
    let zeros = format.filter(|code| code.len() <= 32 && code.bytes().all(|byte| byte == b'0'));
    format!("{number:0width$}", width = zeros.map_or(0, String::len))
}
