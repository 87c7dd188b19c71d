//! Printing a table that comes in parts, and may be too long to hold.

use gpuinv_model::Table;

use crate::{Encoding, Format, Output, RowEncoder, print};

/// JSON and CSV go out part by part. The formats that align or sum up their rows wait for the last.
pub struct RowStream {
    output: Output,
    encoder: Option<RowEncoder>,
    held: Table,
}

impl RowStream {
    pub fn new(output: Output) -> Self {
        let encoding = match output.format {
            Format::Json => Some(Encoding::Json),
            Format::Jsonl => Some(Encoding::Jsonl),
            Format::Csv => Some(Encoding::Csv),
            Format::Table | Format::Markdown | Format::Hostlist => None,
        };
        Self { output, encoder: encoding.map(RowEncoder::new), held: Table::default() }
    }

    /// Prints JSON as [`Output::table`] does.
    pub fn indented(mut self) -> Self {
        if let Some(encoder) = &mut self.encoder {
            encoder.indented = self.output.format == Format::Json;
        }
        self
    }

    /// Every part has the same columns.
    pub fn write(&mut self, part: Table) -> anyhow::Result<()> {
        let Some(encoder) = &mut self.encoder else {
            self.held.columns = part.columns;
            self.held.rows.extend(part.rows);
            return Ok(());
        };
        let mut text = Vec::new();
        encoder.write(&mut text, part)?;
        Ok(print(&String::from_utf8(text)?)?)
    }

    pub fn finish(self) -> anyhow::Result<()> {
        match self.encoder {
            Some(encoder) => Ok(print(encoder.finish())?),
            None => self.output.table(self.held),
        }
    }
}
