//! Reads an asset list from CSV, TSV or xlsx.
//!
//! `delimited` or `workbook` makes a `grid` of text, `header` finds its columns, and `rows` makes
//! the list. What can be read in two ways is refused with its row. The server checks the keys.

mod dates;
mod delimited;
mod grid;
mod header;
mod prices;
mod rows;
#[cfg(test)]
mod tests;
mod workbook;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::Args;
pub(crate) use dates::{DateOrder, normalize_dates};
use encoding_rs::Encoding;
use gpuinv_program::note;
use gpuinv_proto::v1::{AssetList, AssetRow};
use gpuinv_terminal::progress;
pub(crate) use prices::normalize_prices;
use prost::Message;

/// A call with a list waits its turn, and then sends it all before the answer begins.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_FILE_BYTES: u64 = 32 << 20;
/// Well below the limit on a request.
const PART_BYTES: usize = 256 << 10;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const OLD_OFFICE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";

#[derive(Args)]
pub(crate) struct AssetFile {
    /// A CSV, TSV or xlsx file of at most 32 MiB, or - for standard input
    file: PathBuf,
    /// The column that names each card or node [default: serial, uuid, node or chassis_serial]
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// The sheet of an xlsx file [default: the first that has that column]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The encoding of a CSV or TSV file, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("write one such as windows-1252, windows-1250, shift_jis or gbk")
}

impl AssetFile {
    pub(crate) fn read(&self) -> anyhow::Result<AssetList> {
        let name = self.file.display();
        progress::show(&format!("Reading {name}"));
        let bytes = read_bytes(&self.file).with_context(|| format!("cannot read {name}"))?;
        let mut notes = Vec::new();
        let list =
            parse(&bytes, self.key.as_deref(), self.sheet.as_deref(), self.encoding, &mut notes)
                .with_context(|| name.to_string())?;
        notes.iter().for_each(|line| note(line));
        Ok(list)
    }
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let too_large = || format!("it has more than {} MiB; split it", MAX_FILE_BYTES >> 20);
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, too_large());
        Box::new(file)
    };
    // A pipe does not tell its size.
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, too_large());
    Ok(bytes)
}

/// `notes` gets a line for each thing in the file that is left out.
fn parse(
    bytes: &[u8],
    key: Option<&str>,
    sheet: Option<&str>,
    encoding: Option<&'static Encoding>,
    notes: &mut Vec<String>,
) -> anyhow::Result<AssetList> {
    let grid = if bytes.starts_with(ZIP_MAGIC) {
        workbook::read(bytes, key, sheet, notes)?
    } else if bytes.starts_with(OLD_OFFICE_MAGIC) {
        bail!("it is an old xls file, or has a password; save it as xlsx or CSV without one");
    } else {
        ensure!(sheet.is_none(), "only an xlsx file has sheets; leave out --sheet");
        delimited::read(bytes, key, encoding)?
    };
    let header = header::Header::read(&grid.rows, key)?;
    rows::to_list(&header, grid.rows, notes)
}

/// Cuts a list into the parts of a call. The progress line counts the rows as they are taken.
pub(crate) fn into_parts(
    mut list: AssetList,
    verb: &'static str,
) -> impl Iterator<Item = AssetList> {
    let (mut rows, total) = (std::mem::take(&mut list.rows).into_iter(), list.row_count as usize);
    let mut first = Some(list);
    std::iter::from_fn(move || {
        let mut part = first.take().or_else(|| (rows.len() > 0).then(AssetList::default))?;
        part.rows = take_part(&mut rows);
        progress::update(&format!("{verb}: {} of {total} rows sent", total - rows.len()));
        Some(part)
    })
}

fn take_part(rows: &mut impl Iterator<Item = AssetRow>) -> Vec<AssetRow> {
    let (mut part, mut bytes) = (Vec::new(), 0);
    while bytes < PART_BYTES
        && let Some(row) = rows.next()
    {
        bytes += row.encoded_len();
        part.push(row);
    }
    part
}
