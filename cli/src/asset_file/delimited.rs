//! Reads CSV and TSV, with the separator that gives the widest header.

use std::io::Read;

use anyhow::{anyhow, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    grid::Grid,
    header::{self, MAX_TITLE_ROWS},
};

const SEPARATORS: [u8; 4] = *b"|\t;,";
/// Added as a last row. A quote that is never closed swallows it.
const END: &str = "\0";

pub(super) fn read(
    bytes: &[u8],
    key: Option<&str>,
    encoding: Option<&'static Encoding>,
) -> anyhow::Result<Grid> {
    let text = decode(bytes, encoding)?.replace("\r\n", "\n").replace('\r', "\n") + "\n" + END;
    let width = |separator: &u8| {
        let Ok(top) = split(&text, *separator, MAX_TITLE_ROWS) else { return (false, 0) };
        // Without a header, the widest row still makes the best message.
        match header::find(&top.rows, key) {
            Some(at) => (true, top.rows[at].filled().count()),
            None => (false, top.rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)),
        }
    };
    split(&text, SEPARATORS.into_iter().max_by_key(width).unwrap_or(b','), usize::MAX)
}

/// Nothing in a file tells the older encodings apart, so the user names one. A byte order mark overrides that.
fn decode(bytes: &[u8], encoding: Option<&'static Encoding>) -> anyhow::Result<String> {
    const ADVICE: &str = "save the file as CSV UTF-8 or xlsx, or name its encoding: Excel's plain CSV is \
                          --encoding windows-1252 in western Europe and the Americas";
    let mut decoded = Vec::new();
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding).bom_override(true);
    builder
        .utf8_passthru(encoding.is_none())
        .strip_bom(true)
        .build(bytes)
        .read_to_end(&mut decoded)?;
    let text = String::from_utf8(decoded).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        anyhow!("row {} is not UTF-8; {ADVICE}", count_lines(valid) + 1)
    })?;
    if let Some((before, _)) = text.split_once(END) {
        let row = count_lines(before.as_bytes()) + 1;
        bail!(
            "row {row} has a NUL character; remove it, or if the file is UTF-16, give --encoding utf-16"
        );
    }
    Ok(text)
}

fn count_lines(text: &[u8]) -> u32 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u32
}

/// Reads up to `max_rows` that are not empty.
fn split(text: &str, separator: u8, max_rows: usize) -> anyhow::Result<Grid> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    let mut reader = builder.from_reader(text.as_bytes());
    let (mut grid, mut record) = (Grid::default(), csv::StringRecord::new());
    let mut width = 0;
    while grid.rows.len() < max_rows && reader.read_record(&mut record)? {
        // A record's position is before the empty lines that the reader has skipped.
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte()));
        let skipped = text.as_bytes().iter().skip(byte as usize).take_while(|&&it| it == b'\n');
        let number = line as u32 + skipped.count() as u32;
        if record.iter().next_back().is_some_and(|last| last.ends_with(END)) {
            let is_whole = record.len() == 1 && &record[0] == END;
            // While only the header is sought, a later mistake must not hide it.
            ensure!(
                is_whole || max_rows < usize::MAX,
                "row {number} has a quote that is never closed"
            );
            break;
        }
        let raw = text.get(byte as usize..reader.position().byte() as usize).unwrap_or_default();
        ensure!(
            !holds_whole_rows(raw, separator, width) || max_rows < usize::MAX,
            "row {number} has a quote that takes in the next row; remove it, or save the file as xlsx"
        );
        width = width.max(record.len());
        for (column, cell) in record.iter().enumerate() {
            grid.set(number, column, cell)?;
        }
    }
    Ok(grid)
}

/// Two stray quotes, such as ditto marks, make one record of lines that are each a whole row. A cell
/// that really has several lines leaves some of them short.
fn holds_whole_rows(record: &str, separator: u8, width: usize) -> bool {
    let mut lines = record.lines().filter(|line| !line.is_empty());
    width > 1
        && lines.clone().nth(1).is_some()
        && lines.all(|line| line.split(char::from(separator)).count() == width)
}
