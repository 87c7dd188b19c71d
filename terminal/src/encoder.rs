//! Writing JSON and CSV piece by piece, for answers that may be too long to hold.

use std::io::Write;

use gpuinv_model::{Table, Value, answers::Document};

use crate::{json, spreadsheet};

/// The formats that need no row but the one that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Jsonl,
    Csv,
}

/// Writes a list of rows.
pub struct RowEncoder {
    encoding: Encoding,
    begun: bool,
    /// Whether JSON has a line for each value, and not for each row.
    pub(crate) indented: bool,
}

impl RowEncoder {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, begun: false, indented: false }
    }

    /// Every part has the same columns.
    pub fn write(&mut self, out: &mut impl Write, part: Table) -> anyhow::Result<()> {
        if self.encoding != Encoding::Csv {
            let (mut text, indented) = (Vec::new(), self.indented);
            for row in &part.rows {
                self.item(&mut text, |text| json::append_row(text, &part.columns, row, indented))?;
            }
            return Ok(out.write_all(json::for_terminals(String::from_utf8(text)?).as_bytes())?);
        }
        if !part.columns.is_empty() {
            let columns = if self.begun { Vec::new() } else { part.columns };
            self.begun = true;
            out.write_all(spreadsheet::csv(&Table { columns, rows: part.rows })?.as_bytes())?;
        }
        Ok(())
    }

    /// A row that holds long lists. It is not for CSV.
    pub fn write_document(&mut self, out: &mut impl Write, row: Document) -> anyhow::Result<()> {
        self.item(out, |out| write_document(out, row))
    }

    fn item<W: Write>(
        &mut self,
        out: &mut W,
        write: impl FnOnce(&mut W) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (before, after) = match self.encoding {
            Encoding::Json if self.begun => (",\n  ", ""),
            Encoding::Json => ("[\n  ", ""),
            _ => ("", "\n"),
        };
        self.begun = true;
        out.write_all(before.as_bytes())?;
        write(out)?;
        Ok(out.write_all(after.as_bytes())?)
    }

    pub fn finish(self) -> &'static str {
        match self.encoding {
            Encoding::Json if self.begun => "\n]\n",
            Encoding::Json => "[]\n",
            _ => "",
        }
    }
}

/// Writes one JSON object, with no line break.
pub fn write_document(out: &mut impl Write, document: Document) -> anyhow::Result<()> {
    write!(out, "{{")?;
    let mut comma = "";
    for (name, entry) in &document.entries {
        write!(out, "{comma}\"{name}\":")?;
        value(out, entry)?;
        comma = ",";
    }
    for (name, items) in document.lists {
        write!(out, "{comma}\"{name}\":[")?;
        for (at, item) in items.enumerate() {
            write!(out, "{}", if at == 0 { "" } else { "," })?;
            value(out, &item)?;
        }
        write!(out, "]")?;
        comma = ",";
    }
    Ok(write!(out, "}}")?)
}

fn value(out: &mut impl Write, value: &Value) -> anyhow::Result<()> {
    Ok(out.write_all(json::line(value)?.trim_end().as_bytes())?)
}
